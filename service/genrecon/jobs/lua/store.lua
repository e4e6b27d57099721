-- The API's operations.

local function view(id, owner)
  local job = fields(job_key(id), 'owner', 'status', 'origin', 'model', 'progress', 'loss', 'error',
    'error_code', 'attempts', 'worker_name', 'created', 'started', 'ended', 'result_ttl')
  if job.owner ~= owner then
    return { refused = call('GET', 'genrecon:expired:' .. id) == owner and 'expired' or 'unknown_job' }
  end
  job.id = id
  job.unserved = job.status == 'queued' and #workers_in('rq:workers:' .. job.origin) == 0
  return job
end

-- What is free once the results of all accepted jobs have been stored.
local function spare_memory()
  local info = call('INFO', 'memory')
  local limit = tonumber(info:match('\nmaxmemory:(%d+)'))
  if limit == 0 then return 2 ^ 46 end
  return limit * 0.9 - info:match('\nused_memory:(%d+)') - (call('HGET', STATS, 'reserved') or 0)
end

local function refusal(bytes)
  if args.disk_full then return { refused = 'disk_full' } end
  if bytes > spare_memory() then return { refused = 'redis_full' } end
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
  if call('ZCARD', LIVE) >= args.max_queue then return { refused = 'queue_full' } end
  local refused = refusal(args.reserved + #ARGV[4])
  if refused then return refused end
  if args.matrix then
    local matrix = matrix_key(owner, args.matrix)
    if call('EXISTS', matrix) == 0 then return { refused = 'unknown_matrix' } end
    call('HINCRBY', matrix, 'users', 1)
    call('PERSIST', matrix)
    call('HSET', key, 'matrix', args.matrix)
  end
  if repeat_key then
    call('HSET', repeat_key, 'id', id, 'digest', args.digest)
    call('HSET', key, 'repeat_key', repeat_key)
  end
  call('HSET', key, 'owner', owner, 'model', args.model, 'rows', args.rows, 'reserved', args.reserved,
    'created', now, unpack(ARGV, 5))
  call('SET', 'genrecon:input:' .. id, ARGV[4])
  call('ZADD', LIVE, now + call('HGET', key, 'timeout') * 1000, id)
  call('HINCRBY', STATS, 'reserved', args.reserved)
  local listing = 'genrecon:jobs:' .. owner
  for _, old in ipairs(call('ZRANGE', listing, 0, 1)) do
    if call('EXISTS', job_key(old)) == 0 then call('ZREM', listing, old) end
  end
  call('ZADD', listing, now, id)
  enqueue(id, args.queue, 'RPUSH')
  return view(id, owner)
end

function ops.submit() return cjson.encode(submit()) end

function ops.read()
  local job = view(args.id, args.owner)
  return { cjson.encode(job), args.with_result and job.status == 'finished' and call('GET', 'genrecon:result:' .. args.id) }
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
    call('ZREM', 'rq:' .. job.status .. ':' .. job.origin, id)
    call('ZREM', 'genrecon:jobs:' .. args.owner, id)
    return false
  end
  return cjson.encode(job)
end

function ops.upload()
  local key, listing = matrix_key(args.owner, args.id), 'genrecon:matrices:' .. args.owner
  if call('EXISTS', key) == 0 then
    for _, id in ipairs(call('SMEMBERS', listing)) do
      if call('EXISTS', matrix_key(args.owner, id)) == 0 then call('SREM', listing, id) end
    end
    local refused = call('SCARD', listing) >= args.max_matrices and { refused = 'too_many_matrices' }
      or refusal(#ARGV[4])
    if refused then return cjson.encode(refused) end
    call('HSET', key, 'npy', ARGV[4], 'm', args.m, 'n', args.n, 'users', 0)
    call('SADD', listing, args.id)
  end
  call('HSET', key, 'ttl', args.ttl)
  if call('HGET', key, 'users') == '0' then call('EXPIRE', key, args.ttl) end
  return '{}'
end

function ops.matrix() return call('HMGET', matrix_key(args.owner, args.id), unpack(args.fields)) end

function ops.remove_matrix()
  local key = matrix_key(args.owner, args.id)
  local users = call('HGET', key, 'users')
  if users ~= '0' then return cjson.encode({ refused = users and 'matrix_in_use' or 'unknown_matrix' }) end
  call('DEL', key)
  return '{}'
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
