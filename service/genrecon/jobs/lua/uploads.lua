-- The arrays that operators name: matrices, masks, kernels and coil maps.

local function described(id)
  local key = matrix_key(args.owner, id)
  local stored = fields(key, 'shape', 'm', 'n', 'users') -- Format 1 has m and n.
  if not stored.users then return end
  return { id = id, key = key, size = blob_size(key), in_use = stored.users ~= '0', left = call('PTTL', key),
    shape = stored.shape and cjson.decode(stored.shape) or { stored.m, stored.n } }
end

local function listed()
  local found = {}
  for _, id in ipairs(call('SMEMBERS', uploads_key(args.owner))) do
    local upload = described(id)
    if upload then found[#found + 1] = upload else call('SREM', uploads_key(args.owner), id) end
  end
  return found
end

local function remove_upload(upload)
  call('DEL', upload.key)
  charge(upload.key)
end

-- The unused uploads that must go to make room for one more, those nearest to expiry first; nil if too few.
local function evictable()
  local all, unused = listed(), {}
  for _, upload in ipairs(all) do
    if not upload.in_use then unused[#unused + 1] = upload end
  end
  table.sort(unused, function(a, b) return a.left < b.left end)
  local excess = #all + 1 - args.max_matrices
  return excess <= #unused and { unpack(unused, 1, excess) } or nil
end

local function upload()
  local key = matrix_key(args.owner, args.id)
  if call('EXISTS', key) == 0 then
    local evicted = evictable()
    local refused = not evicted and { refused = 'too_many_matrices' } or memory_refusal(args.size)
    if refused then return refused end
    if not args.staged then return SEND end
    if not adopt(key, args.staged) then return INCOMPLETE end
    for _, old in ipairs(evicted) do remove_upload(old) end
    call('HSET', key, 'shape', cjson.encode(args.shape))
    call('SADD', uploads_key(args.owner), args.id)
  end
  call('HSET', key, 'ttl', args.ttl)
  use_upload(args.owner, args.id, 0)
  return {}
end

function ops.upload() return answer(upload()) end

function ops.matrix()
  if args.renew then use_upload(args.owner, args.id, 0) end
  return cjson.encode(described(args.id) or { refused = 'unknown_matrix' })
end

function ops.matrices()
  local found = listed()
  for i, entry in ipairs(found) do found[i] = cjson.encode(entry) end
  return found
end

function ops.remove_matrix()
  local found = described(args.id)
  if not found or found.in_use then return cjson.encode({ refused = found and 'matrix_in_use' or 'unknown_matrix' }) end
  remove_upload(found)
  return '{}'
end
