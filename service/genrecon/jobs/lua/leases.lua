-- A worker's operations. A lease is the worker's name and the number of the attempt.

local me = args.worker and 'rq:worker:' .. args.worker

local function holds(id, attempt)
  local job = fields(job_key(id), 'status', 'worker_name', 'attempts')
  return job.status == 'started' and job.worker_name == args.worker and tonumber(job.attempts) == attempt
end

local function set_own(command, ...)
  if call('EXISTS', me) == 1 then call(command, me, ...) end
end

local function unregister()
  for queue in (call('HGET', me, 'queues') or ''):gmatch('[^,]+') do call('SREM', 'rq:workers:' .. queue, me) end
end

-- Registers the worker and its models, renews its leases, and returns the positions of those it has lost.
function ops.beat()
  if call('HGET', me, 'queues') ~= args.record.queues then
    unregister()
    for queue in args.record.queues:gmatch('[^,]+') do call('SADD', 'rq:workers:' .. queue, me) end
  end
  call('SADD', 'rq:workers', me)
  for name, value in pairs(args.record) do
    if call('HGET', me, name) ~= value then call('HSET', me, name, value) end
  end
  call('PEXPIRE', me, args.lease)
  for model, manifest in pairs(args.models) do
    if call('HGET', MODELS, model) ~= manifest then call('HSET', MODELS, model, manifest) end
    call('ZADD', SEEN, now, model)
  end
  local lost = {}
  for i, lease in ipairs(args.held) do
    local id, attempt = unpack(lease)
    if not holds(id, attempt) then
      lost[#lost + 1] = i - 1
    elseif args.record.state == 'stalled' and #workers_in('rq:workers:' .. call('HGET', job_key(id), 'origin')) > 0 then
      -- With nobody to take over, it keeps the job: it may only be slow.
      hand_back(id, true)
      lost[#lost + 1] = i - 1
    else
      call('ZADD', LEASES, now + args.lease, id)
    end
  end
  return lost
end

-- How many jobs of a queue this worker may take now: its share, and none that an idle peer is about to take.
local function share(queue, waiting)
  local peers, idle = 0, false
  for _, key in ipairs(workers_in('rq:workers:' .. queue)) do
    if key ~= me then peers, idle = peers + 1, idle or call('HGET', key, 'state') == 'idle' end
  end
  if idle and args.busy then
    local created = call('HGET', job_key(call('LINDEX', 'rq:queue:' .. queue, 0)), 'created')
    if now - (created or 0) < 250 then return 0 end
  end
  return math.ceil(waiting / (peers + 1))
end

-- args.rooms: each queue with the number of rows that the worker can take from it.
function ops.claim()
  local claimed, left, suspect = {}, {}, false
  for _, entry in ipairs(args.rooms) do
    local queue, room = entry[1], entry[2]
    local waiting, alone = call('LLEN', 'rq:queue:' .. queue), queue:find(':suspect$')
    local quota = waiting > 0 and room > 0 and not (alone and suspect) and share(queue, waiting) or 0
    while quota > 0 and room > 0 do
      local id = call('LPOP', 'rq:queue:' .. queue)
      local key = job_key(id)
      local job = fields(key, 'status', 'owner', 'rows', 'matrix')
      quota, waiting = quota - 1, waiting - 1
      if job.status == 'queued' and call('ZSCORE', LIVE, id) then
        local attempt = call('HINCRBY', key, 'attempts', 1)
        call('HSET', key, 'status', 'started', 'worker_name', args.worker, 'started', now, 'started_at', stamp)
        call('ZADD', LEASES, now + args.lease, id)
        -- Never due, so that `rq info` does not set RQ's own clean-up on it.
        call('ZADD', 'rq:wip:' .. queue, '+inf', id .. ':' .. attempt)
        claimed[#claimed + 1] = { id, attempt, queue, job.rows, job.matrix and matrix_key(job.owner, job.matrix) or '',
          call('GET', 'genrecon:input:' .. id) or '' }
        room, suspect = room - job.rows, suspect or alone
      elseif job.status == 'queued' then
        call('HSET', key, 'status', 'failed') -- `rq requeue` on a job that has ended: its input is gone
      end
    end
    if waiting > 0 then left[#left + 1] = queue end
  end
  if #claimed > 0 then set_own('HSET', 'state', 'busy') end
  return { claimed, left }
end

function ops.progress()
  local moved = {}
  for _, report in ipairs(args.reports) do
    local id, attempt, fraction, loss = unpack(report)
    if holds(id, attempt) then
      call('HSET', job_key(id), 'progress', fraction)
      if loss ~= '' then call('HSET', job_key(id), 'loss', loss) end
      moved[#moved + 1] = id
    end
  end
  call('PUBLISH', 'genrecon:progress', table.concat(moved, ' '))
end

-- Returns, for each outcome, whether it was stored: a late worker's is not.
function ops.finish()
  local stored = {}
  for i, outcome in ipairs(args.outcomes) do
    local id, attempt, code = unpack(outcome)
    stored[i] = holds(id, attempt) and 1 or 0
    if stored[i] == 1 and code == '' then
      call('SET', 'genrecon:result:' .. id, ARGV[3 + i])
      settle(id, 'finished')
      set_own('HINCRBY', 'successful_job_count', 1)
    elseif stored[i] == 1 then
      settle(id, 'failed', code, ARGV[3 + i])
      set_own('HINCRBY', 'failed_job_count', 1)
    end
  end
  if not args.busy then set_own('HSET', 'state', 'idle') end
  return stored
end

function ops.leave()
  unregister()
  call('SREM', 'rq:workers', me)
  call('DEL', me)
  for i = #args.held, 1, -1 do
    if holds(unpack(args.held[i])) then hand_back(args.held[i][1], args.blamed) end
  end
end
