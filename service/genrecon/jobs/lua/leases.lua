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

-- How many of an owner's waiting jobs this worker may take now: its share, and none that an idle peer is
-- about to take.
local function share(queue, line)
  local peers, idle = 0, false
  for _, key in ipairs(workers_in('rq:workers:' .. queue)) do
    if key ~= me then peers, idle = peers + 1, idle or call('HGET', key, 'state') == 'idle' end
  end
  if idle and args.busy then
    local created = call('HGET', job_key(call('LINDEX', line, 0) or ''), 'created')
    if now - (created or 0) < 250 then return 0 end
  end
  return math.ceil(call('LLEN', line) / (peers + 1))
end

-- Leases the first job of a line. Returns its claim and the first chunk of its request.
local function take(queue, line)
  local id = call('LPOP', line)
  local key, input = job_key(id), 'genrecon:input:' .. id
  local job = fields(key, 'status', 'owner', 'rows', 'matrix', 'reserved', 'model_hash')
  call('LREM', 'rq:queue:' .. queue, 1, id)
  if job.status ~= 'queued' or not call('ZSCORE', LIVE, id) then return end
  local attempt = call('HINCRBY', key, 'attempts', 1)
  call('HSET', key, 'status', 'started', 'worker_name', args.worker, 'started', now, 'started_at', stamp)
  call('ZADD', LEASES, now + args.lease, id)
  -- Never due, so that `rq info` does not set RQ's own clean-up on it.
  call('ZADD', 'rq:wip:' .. queue, '+inf', id .. ':' .. attempt)
  local blobs = { { input, blob_size(input) } }
  for upload in (job.matrix or ''):gmatch('%S+') do
    blobs[#blobs + 1] = { matrix_key(job.owner, upload), blob_size(matrix_key(job.owner, upload)) }
  end
  return { id, attempt, queue, job.owner, tonumber(job.rows), tonumber(job.reserved), job.model_hash or '', blobs,
    chunk(input, 0) }
end

-- `rq requeue` puts an ended job back in its queue, but its request is gone.
local function drop_requeued(queue)
  local id = call('LINDEX', 'rq:queue:' .. queue, 0)
  if id and not call('ZSCORE', LIVE, id) then
    call('LPOP', 'rq:queue:' .. queue)
    if call('EXISTS', job_key(id)) == 1 then call('HSET', job_key(id), 'status', 'failed') end
  end
end

-- args.rooms: each queue, the rows that one owner may hold of it, and the rows that owners hold now.
function ops.claim()
  local claimed, left, suspect = {}, {}, false
  for _, entry in ipairs(args.rooms) do
    local queue, most, held = unpack(entry)
    local turns, alone = 'genrecon:turns:' .. queue, queue:find(':suspect$')
    for _, owner in ipairs(call('ZRANGE', turns, 0, -1)) do
      local line, room = line_key(queue, owner), most - (held[owner] or 0)
      for _ = 1, room > 0 and share(queue, line) or 0 do
        if room <= 0 or (alone and suspect) then break end
        local claim = take(queue, line)
        if claim then
          claimed[#claimed + 1], room, suspect = claim, room - claim[5], suspect or alone
          call('ZADD', turns, now, owner)
        end
      end
      if call('EXISTS', line) == 0 then call('ZREM', turns, owner) end
    end
    drop_requeued(queue)
    if call('EXISTS', turns) == 1 then left[#left + 1] = queue end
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
    local id, attempt, code, warnings, staged = unpack(outcome)
    local result = 'genrecon:result:' .. id
    stored[i] = holds(id, attempt) and (not staged or adopt(result, staged)) and 1 or 0
    if staged then call('DEL', staged[1]) end
    if stored[i] == 1 and code == '' then
      if not staged then call('SET', result, ARGV[3 + i]) end
      call('HSET', job_key(id), 'warnings', warnings)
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
