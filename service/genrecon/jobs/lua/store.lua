-- The API's operations.

local function view(id, owner)
  local job = fields(job_key(id), 'owner', 'status', 'origin', 'model', 'progress', 'loss', 'error',
    'error_code', 'attempts', 'worker_name', 'created', 'started', 'ended', 'result_ttl', 'warnings')
  if job.owner ~= owner then
    return { refused = call('GET', 'genrecon:expired:' .. id) == owner and 'expired' or 'unknown_job' }
  end
  job.id = id
  job.unserved = job.status == 'queued' and #workers_in('rq:workers:' .. job.origin) == 0
  return job
end

-- Asked first without the data, a large request or upload is refused before it is sent.
local SEND, INCOMPLETE = { send = true }, { refused = 'incomplete' }

local function answer(reply)
  if args.staged then call('DEL', args.staged[1]) end
  return cjson.encode(reply)
end

local function submit()
  local id, owner, key = args.id, args.owner, job_key(args.id)
  if call('EXISTS', key) == 1 then return view(id, owner) end -- the command was sent again
  local repeat_key = args.repeat_key and 'genrecon:repeat:' .. owner .. ':' .. args.repeat_key
  if repeat_key and call('EXISTS', repeat_key) == 1 then
    local first = fields(repeat_key, 'id', 'digest')
    return first.digest == args.digest and view(first.id, owner) or { refused = 'idempotency_conflict' }
  end
  if call('HEXISTS', MODELS, args.model) == 0 then return { refused = 'unknown_model' } end
  local refused = queue_refusal() or memory_refusal(args.reserved + args.size)
  if refused then return refused end
  for _, upload in ipairs(args.uploads) do
    if call('EXISTS', matrix_key(owner, upload)) == 0 then return { refused = 'unknown_matrix' } end
  end
  if args.staged then
    if not adopt('genrecon:input:' .. id, args.staged) then return INCOMPLETE end
  elseif ARGV[4] == '' then
    return SEND
  else
    call('SET', 'genrecon:input:' .. id, ARGV[4])
  end
  for _, upload in ipairs(args.uploads) do use_upload(owner, upload, 1) end
  if repeat_key then
    call('HSET', repeat_key, 'id', id, 'digest', args.digest)
    call('HSET', key, 'repeat_key', repeat_key)
  end
  call('HSET', key, 'owner', owner, 'model', args.model, 'rows', args.rows, 'reserved', args.reserved,
    'matrix', table.concat(args.uploads, ' '), 'model_hash', args.model_hash,
    'created', now, unpack(ARGV, 5))
  local deadline = now + call('HGET', key, 'timeout') * 1000
  call('ZADD', LIVE, deadline, id)
  call('ZADD', live_key(owner), deadline, id)
  charge(key, owner, args.reserved + args.size)
  call('HINCRBY', STATS, 'reserved', args.reserved)
  local listing = 'genrecon:jobs:' .. owner
  for _, old in ipairs(call('ZRANGE', listing, 0, 1)) do
    if call('EXISTS', job_key(old)) == 0 then call('ZREM', listing, old) end
  end
  call('ZADD', listing, now, id)
  enqueue(id, args.queue, 'RPUSH')
  return view(id, owner)
end

function ops.submit() return answer(submit()) end

function ops.read()
  local job = view(args.id, args.owner)
  if not (args.with_result and job.status == 'finished') then return { cjson.encode(job) } end
  local key = 'genrecon:result:' .. args.id
  return { cjson.encode(job), key, blob_size(key), chunk(key, 0) }
end

function ops.list()
  local jobs = {}
  for _, id in ipairs(call('ZRANGE', 'genrecon:jobs:' .. args.owner, 0, args.limit - 1, 'REV')) do
    local job = view(id, args.owner)
    if job.id then jobs[#jobs + 1] = cjson.encode(job) end
  end
  return jobs
end

function ops.remove()
  local id, job = args.id, view(args.id, args.owner)
  if job.status == 'queued' or job.status == 'started' then
    settle(id, 'canceled')
    job = view(id, args.owner)
  elseif job.id and not args.keep then
    call('DEL', job_key(id), 'rq:results:' .. id, 'genrecon:result:' .. id, 'genrecon:expired:' .. id,
      call('HGET', job_key(id), 'repeat_key') or job_key(id))
    charge(job_key(id))
    call('ZREM', 'rq:' .. job.status .. ':' .. job.origin, id)
    call('ZREM', 'genrecon:jobs:' .. args.owner, id)
    return false
  end
  return cjson.encode(job)
end

function ops.survey()
  local survey = { workers = {}, models = {}, queues = {}, stats = {}, buckets = BUCKETS }
  for _, key in ipairs(workers_in('rq:workers')) do
    survey.workers[key:sub(#'rq:worker:' + 1)] = fields(key, 'state', 'hostname', 'fill', 'chain_steps', 'rate')
  end
  for _, model in ipairs(call('HKEYS', MODELS)) do
    local holders = workers_in('rq:workers:' .. model .. ':short')
    survey.models[model] = { manifest = call('HGET', MODELS, model), workers = #holders }
    for _, lane in ipairs(LANES) do
      survey.queues[model .. ':' .. lane] = call('LLEN', 'rq:queue:' .. model .. ':' .. lane)
    end
  end
  for _, name in ipairs(call('HKEYS', STATS)) do survey.stats[name] = call('HGET', STATS, name) end
  survey.running, survey.spare_memory = call('ZCARD', LEASES), spare_memory()
  return cjson.encode(survey)
end
