-- A job's way through its states.

-- RQ's queue is the record of what waits. Beside it each owner has a line, and workers serve the lines in turn.
local function line_key(queue, owner) return 'genrecon:line:' .. queue .. ':' .. owner end

local function join_line(id, queue, push)
  local owner = call('HGET', job_key(id), 'owner')
  call(push, line_key(queue, owner), id)
  call('ZADD', 'genrecon:turns:' .. queue, 'NX', 0, owner)
end

if format == '1' then -- It had no lines.
  for _, key in ipairs(call('SMEMBERS', 'rq:queues')) do
    for _, id in ipairs(call('LRANGE', key, 0, -1)) do
      if call('HEXISTS', job_key(id), 'owner') == 1 then join_line(id, key:sub(#'rq:queue:' + 1), 'RPUSH') end
    end
  end
end
if format ~= FORMAT then call('SET', 'genrecon:format', FORMAT) end

local function enqueue(id, queue, push)
  call('HSET', job_key(id), 'status', 'queued', 'origin', queue)
  call('SADD', 'rq:queues', 'rq:queue:' .. queue)
  call(push, 'rq:queue:' .. queue, id)
  join_line(id, queue, push)
  call('PUBLISH', 'genrecon:work', queue)
end

local function drop_lease(id, job)
  call('ZREM', LEASES, id)
  call('ZREM', 'rq:wip:' .. job.origin, id .. ':' .. job.attempts)
end

local function observe(name, ms)
  local bucket = '+Inf'
  for i = #BUCKETS, 1, -1 do
    if ms <= BUCKETS[i] * 1000 then bucket = BUCKETS[i] end
  end
  call('HINCRBY', STATS, name .. ':' .. bucket, 1)
  call('HINCRBY', STATS, name .. ':sum', ms)
end

-- The one way into a final state. A job leaves LIVE once, so it ends once.
local function settle(id, status, code, message)
  if call('ZREM', LIVE, id) == 0 then return end
  local key = job_key(id)
  local job = fields(key, 'status', 'origin', 'owner', 'attempts', 'worker_name', 'result_ttl', 'matrix',
    'repeat_key', 'reserved', 'created', 'started')
  call('DEL', 'genrecon:input:' .. id)
  call('HINCRBY', STATS, 'reserved', 0 - (job.reserved or 0))
  charge(key)
  if not job.origin then return end -- deleted with RQ's tools
  call('ZREM', live_key(job.owner), id)
  if job.status == 'started' then
    drop_lease(id, job)
    if status == 'finished' then
      observe('wait', job.started - job.created)
      observe('run', now - job.started)
    else
      call('PUBLISH', 'genrecon:rq:worker:' .. job.worker_name, id)
    end
  else
    call('LREM', 'rq:queue:' .. job.origin, 1, id)
    call('LREM', line_key(job.origin, job.owner), 1, id)
  end
  local ttl = tonumber(job.result_ttl)
  call('HSET', key, 'status', status, 'ended', now, 'ended_at', stamp)
  if code then call('HSET', key, 'error_code', code, 'error', message) end
  call('HINCRBY', STATS, 'ended:' .. status .. ':' .. (code or ''), 1)
  local registry = 'rq:' .. status .. ':' .. job.origin
  call('ZREMRANGEBYSCORE', registry, 0, clock[1])
  call('ZADD', registry, clock[1] + ttl, id)
  if status ~= 'canceled' then
    call('XADD', 'rq:results:' .. id, '*', 'type', status == 'finished' and 1 or 2,
      'worker_name', job.worker_name or '')
  end
  for _, kept in ipairs({ key, 'rq:results:' .. id, 'genrecon:result:' .. id, job.repeat_key }) do
    call('PEXPIREAT', kept, now + ttl * 1000)
  end
  call('SET', 'genrecon:expired:' .. id, job.owner, 'EX', ttl + REMEMBER)
  charge(key, job.owner, RECORD + blob_size('genrecon:result:' .. id), now + ttl * 1000)
  for upload in (job.matrix or ''):gmatch('%S+') do use_upload(job.owner, upload, -1) end
  call('PUBLISH', 'genrecon:ended', id)
end

-- A job that kills its worker takes its neighbours down too. After two losses a job is a suspect, and
-- a worker runs one suspect at a time, so only the guilty one goes on losing.
local SUSPECT, GUILTY = 2, 5

local function hand_back(id, blamed)
  local key = job_key(id)
  local job = fields(key, 'status', 'origin', 'attempts', 'model')
  if job.status ~= 'started' then return call('ZREM', LEASES, id) end
  local losses = call('HINCRBY', key, 'losses', blamed and 1 or 0)
  if losses >= GUILTY then
    return settle(id, 'failed', 'worker_lost', 'the worker died or hung each of the ' .. GUILTY ..
      ' times that it ran this job; see its log, and try a smaller job or another model')
  end
  drop_lease(id, job)
  call('HDEL', key, 'worker_name', 'started', 'started_at', 'progress', 'loss')
  call('HINCRBY', STATS, 'requeued', 1)
  enqueue(id, losses >= SUSPECT and job.model .. ':suspect' or job.origin, 'LPUSH')
end

-- Run every second by every API and worker, without a lock.
function ops.sweep()
  release_expired()
  local before = fields(STATS, 'swept', 'resumed')
  call('HSET', STATS, 'swept', now)
  if now - (before.swept or 0) > 3000 then
    -- Redis or the whole service was down: give the workers time to report before judging them.
    before.resumed = now
    call('HSET', STATS, 'resumed', now)
  end
  local up, lost = now - (before.resumed or 0), {}
  if call('ZCARD', LIVE) == 0 then call('HDEL', STATS, 'reserved') end
  for _, id in ipairs(call('ZRANGE', LIVE, 0, now, 'BYSCORE', 'LIMIT', 0, 1000)) do
    settle(id, 'failed', 'deadline', 'the job did not end within its deadline of ' ..
      (call('HGET', job_key(id), 'timeout') or '?') .. ' s (job_deadline); send less work, or add workers')
  end
  if up > 2000 then
    lost = call('ZRANGE', LEASES, 0, now, 'BYSCORE')
    for _, id in ipairs(lost) do hand_back(id, true) end
  end
  local patience = args.patience and args.patience * 1000
  for _, model in ipairs(call('ZRANGE', SEEN, 0, -1)) do
    local orphaned = patience and math.min(up, now - call('ZSCORE', SEEN, model)) > patience
    local running = false
    for _, lane in ipairs(LANES) do
      local queue = model .. ':' .. lane
      -- A model that was removed under a running job: the job may yet come back to the queue.
      if orphaned and call('EXISTS', 'rq:wip:' .. queue) == 1 then running = true end
      for _, key in ipairs(call('SMEMBERS', 'rq:workers:' .. queue)) do
        if call('EXISTS', key) == 0 then
          call('SREM', 'rq:workers:' .. queue, key)
          call('SREM', 'rq:workers', key)
        end
      end
      for _, id in ipairs(orphaned and call('LRANGE', 'rq:queue:' .. queue, 0, -1) or {}) do
        settle(id, 'failed', 'no_worker', 'no worker has held the model ' .. model .. ' for ' ..
          args.patience .. ' s (no_worker_timeout); start one that has it and send the job again')
      end
    end
    if orphaned and not running then
      call('ZREM', SEEN, model)
      call('HDEL', MODELS, model)
    end
  end
  return lost
end
