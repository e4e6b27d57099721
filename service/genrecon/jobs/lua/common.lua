-- Every change of a job's state is one of these operations, so it is atomic. RQ's own claim and
-- clean-up are not, and lose or repeat jobs when a process dies halfway. Keys under rq: keep RQ's
-- layout.
-- ARGV: the operation, a time stamp in RQ's format, its arguments as JSON, then any raw bytes.

local FORMAT = '2'
local LANES = { 'short', 'medium', 'long', 'suspect' }
local LIVE = 'genrecon:live' -- queued and running jobs, by deadline
local LEASES = 'genrecon:leases' -- running jobs, by the end of their lease
local MODELS = 'genrecon:models' -- name -> manifest
local SEEN = 'genrecon:seen' -- models, by when a worker last held them
local STATS = 'genrecon:stats'
local BUCKETS = { 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3600 }
local REMEMBER = 7 * 86400 -- seconds for which an expired job is told apart from an unknown one

local call, stamp, args, ops = redis.call, ARGV[2], cjson.decode(ARGV[3]), {}
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000) -- one clock for all hosts, in ms

local format = call('GET', 'genrecon:format')
if format and format ~= FORMAT and format ~= '1' then
  return redis.error_reply('FORMAT this Redis holds data of format ' .. format .. '; upgrade genrecon')
end

local function fields(key, ...)
  local names, values, record = { ... }, call('HMGET', key, ...), {}
  for i, name in ipairs(names) do record[name] = values[i] or nil end
  return record
end

local function job_key(id) return 'rq:job:' .. id end
local function matrix_key(owner, id) return 'genrecon:matrix:' .. owner .. ':' .. id end

-- A killed worker's record lingers for a lease, but its subscription ends at once.
local function alive(key)
  return call('EXISTS', key) == 1 and call('PUBSUB', 'NUMSUB', 'genrecon:' .. key)[2] > 0
end

local function workers_in(set)
  local found = {}
  for _, key in ipairs(call('SMEMBERS', set)) do
    if alive(key) then found[#found + 1] = key end
  end
  return found
end
