-- What each owner holds of the queue and of Redis's memory, and whether it may take more.

local USAGE = 'genrecon:usage' -- owner -> bytes
local CHARGES = 'genrecon:charges' -- a job's or an upload's key -> its owner and bytes
local EXPIRING = 'genrecon:expiring' -- those keys, by when they expire
local RECORD = 2048 -- about the bytes of a job's own record

local function live_key(owner) return 'genrecon:live:' .. owner end -- as LIVE, for one owner
local function uploads_key(owner) return 'genrecon:matrices:' .. owner end

-- Sets what `key` costs its owner, until a time if one is given. With the key alone, it costs nothing.
local function charge(key, owner, bytes, expiry)
  local former, amount = (call('HGET', CHARGES, key) or ''):match('(%S+) (%d+)')
  if former then call('HINCRBY', USAGE, former, 0 - amount) end
  call('ZREM', EXPIRING, key)
  if not owner then return call('HDEL', CHARGES, key) end
  call('HSET', CHARGES, key, owner .. ' ' .. bytes)
  call('HINCRBY', USAGE, owner, bytes)
  if expiry then call('ZADD', EXPIRING, expiry, key) end
end

local function release_expired()
  for _, key in ipairs(call('ZRANGE', EXPIRING, 0, now, 'BYSCORE', 'LIMIT', 0, 5000)) do charge(key) end
end

-- Counts jobs that need an upload in or out. It expires only while there is none.
local function use_upload(owner, id, change)
  local key = matrix_key(owner, id)
  if call('EXISTS', key) == 0 then return end
  local expiry = call('HINCRBY', key, 'users', change) == 0 and now + call('HGET', key, 'ttl') * 1000
  if expiry then call('PEXPIREAT', key, expiry) else call('PERSIST', key) end
  charge(key, owner, blob_size(key), expiry)
end

-- What is free once the results of all accepted jobs have been stored, and what an empty Redis would have.
local function spare_memory()
  local info = call('INFO', 'memory')
  local capacity = 0.9 * tonumber(info:match('\nmaxmemory:(%d+)'))
  if capacity == 0 then return 2 ^ 46, 2 ^ 46 end
  return capacity - info:match('\nused_memory:(%d+)') - (call('HGET', STATS, 'reserved') or 0), capacity
end

-- An owner may hold `args.share` of what the others leave. So, however many are greedy, some is left.
local function over_quota(held, wanted, free) return held + wanted > args.share * (held + free) end

local function queue_refusal()
  local free, mine = args.max_queue - call('ZCARD', LIVE), live_key(args.owner)
  call('ZREMRANGEBYSCORE', mine, 0, now)
  local held = call('ZCARD', mine)
  if free < 1 then return { refused = 'queue_full' } end
  if held > 0 and over_quota(held, 1, free) then return { refused = 'queue_quota' } end
end

local function memory_refusal(bytes)
  if args.disk_full then return { refused = 'disk_full' } end
  local free, capacity = spare_memory()
  if free > 0 and bytes > args.share * capacity then return { refused = 'never_fits' } end
  free = free + (args.staged and args.staged[2] or 0)
  local held = tonumber(call('HGET', USAGE, args.owner) or 0)
  if not over_quota(held, bytes, free) then return end
  -- It is the owner's own doing if giving up what it holds would make room.
  return { refused = args.share < 1 and not over_quota(0, bytes, held + free) and 'memory_quota' or 'redis_full' }
end
