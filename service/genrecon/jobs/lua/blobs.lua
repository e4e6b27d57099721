-- Requests, uploads and results. A small one is a string. A large one is a hash of numbered chunks with
-- its `size`: it is written a chunk at a time under a staging key, then renamed by the operation that
-- needs it, so no single command holds up Redis and nobody sees half of it.

local STAGING = 300 -- seconds after which the chunks of a writer that has gone are dropped

local function is_chunked(key) return call('TYPE', key).ok == 'hash' end

-- Format 1 kept an upload whole, in the field `npy`.
local function blob_size(key)
  if not is_chunked(key) then return call('STRLEN', key) end
  return tonumber(call('HGET', key, 'size')) or call('HSTRLEN', key, 'npy')
end

local function chunk(key, index)
  if is_chunked(key) then return call('HGET', key, index) or call('HGET', key, 'npy') end
  return call('GETRANGE', key, index * CHUNK, (index + 1) * CHUNK - 1)
end

-- `staged` is a key and the size that it must have. False if Redis lost some of it.
local function adopt(key, staged)
  if blob_size(staged[1]) ~= staged[2] then return false end
  call('RENAME', staged[1], key)
  call('PERSIST', key)
  return true
end

function ops.stage()
  if call('HSETNX', args.key, args.index, ARGV[4]) == 1 then call('HINCRBY', args.key, 'size', #ARGV[4]) end
  call('EXPIRE', args.key, STAGING)
end

function ops.chunk() return chunk(args.key, args.index) end
