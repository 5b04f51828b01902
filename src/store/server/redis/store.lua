-- The server's half of the Redis store. It keeps rows and times leases on the
-- server's clock; what a row means is the client's business.
--
-- No key has a TTL, so no volatile-* eviction policy can drop one.
local index = KEYS[1] -- sorted set of row ids (name, NUL, token), to find a name's rows
local rows = KEYS[2] -- hash: row id to row
local ends = KEYS[3] -- sorted set: row id by the time that the row lapses
local meta = KEYS[4] -- hash: the version counter, the ledgers, and which server this is

local read = 0
local function arg()
  read = read + 1
  return ARGV[read]
end
local function number() return tonumber(arg()) end
local function list(item)
  local items = {}
  for i = 1, number() do items[i] = item() end
  return items
end

local operation, channels, token, lease = arg(), arg(), arg(), number()
local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- A row is {ticket, version, attended until, stays until, bytes}.
local function get(id)
  local packed = redis.call('HGET', rows, id)
  local row = packed and cmsgpack.unpack(packed)
  return row and math.max(row[3], row[4]) > now and row
end

local function drop(id)
  redis.call('ZREM', index, id)
  redis.call('ZREM', ends, id)
  redis.call('HDEL', rows, id)
end

local function put(id, row)
  local lapses = math.max(row[3], row[4])
  if lapses <= now then return drop(id) end
  redis.call('HSET', rows, id, cmsgpack.pack(row))
  redis.call('ZADD', index, 0, id)
  redis.call('ZADD', ends, lapses, id)
end

local function ids_of(name)
  return redis.call('ZRANGEBYLEX', index, '[' .. name .. '\0', '(' .. name .. '\1')
end

local function field(info, name)
  return string.match(info, '\n' .. name .. ':([^\r]*)')
end

-- Returns since when this server has had every write. That is also the era.
local function check_server(new_connection)
  local replication = redis.call('INFO', 'replication')
  if field(replication, 'role') ~= 'master' then error({err = 'READONLY replica'}) end
  local predecessor = field(replication, 'master_replid2') or ''
  local known = redis.call('HMGET', meta, 'run', 'predecessor', 'since')
  local since = tonumber(known[3])
  if since and since <= now + 1000 and known[2] == predecessor and not new_connection then return since end

  -- A user who may not publish is refused now, and not at the release.
  redis.call('PUBLISH', channels, '')
  local policy = field(redis.call('INFO', 'memory'), 'maxmemory_policy') or ''
  if string.find(policy, '^allkeys') then error({err = 'EVICTS ' .. policy}) end
  local server = redis.call('INFO', 'server')
  local run = field(server, 'run_id') or ''
  if since and since <= now + 1000 and known[2] == predecessor and known[1] == run then return since end

  -- The uptime is a difference of whole seconds, so up to one too many.
  local started = now - (field(server, 'uptime_in_seconds') - 1) * 1000
  local promoted = known[2] ~= predecessor and string.find(predecessor, '[^0]')
  local flushed = not since and string.find(redis.call('INFO', 'commandstats'), 'cmdstat_flush')
  since = math.max(started, (promoted or flushed) and now or math.min(since or 0, now) + 1)
  redis.call('HSET', meta, 'run', run, 'predecessor', predecessor, 'since', since)
  return since
end

local function ledger(shelf)
  local stored = redis.call('HMGET', meta, 'version:' .. shelf, 'ledger:' .. shelf)
  return {tonumber(stored[1]) or 0, stored[2] or ''}
end

local function load()
  local since = check_server(number() == 1)
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', now, 'LIMIT', 0, 100)) do drop(id) end
  local everything, found = number() == 1, {}
  for _, ids in ipairs(everything and {redis.call('ZRANGE', index, 0, -1)} or list(function() return ids_of(arg()) end)) do
    for _, id in ipairs(ids) do
      local row = get(id)
      if row then found[#found + 1] = {id, row[1], row[2], math.max(row[3] - now, 0), math.max(row[4] - now, 0), row[5]} end
    end
  end
  local ledgers = everything and {} or list(function() return ledger(arg()) end)
  return {micros, since, tonumber(redis.call('HGET', meta, 'version')) or 0, found, ledgers}
end

local function save()
  local since, loaded = number(), number()
  if tonumber(redis.call('HGET', meta, 'since')) ~= since then return 0 end
  for _, name in ipairs(list(arg)) do
    for _, id in ipairs(ids_of(name)) do
      local row = get(id)
      if row and row[2] > loaded then return 0 end
    end
  end
  for _, shelf in ipairs(list(arg)) do
    if ledger(shelf)[1] > loaded then return 0 end
  end
  local writes = list(function() return {name = arg(), token = arg(), version = number(), stay = number(), bytes = arg()} end)
  for _, write in ipairs(writes) do
    write.id = write.name .. '\0' .. write.token
    write.row = get(write.id) or {0, 0, now + lease, 0}
    if write.row[2] ~= write.version then return 0 end
  end

  local version = redis.call('HINCRBY', meta, 'version', 1)
  list(function()
    local shelf = arg()
    redis.call('HSET', meta, 'version:' .. shelf, version, 'ledger:' .. shelf, arg())
  end)
  for _, write in ipairs(writes) do
    local row = write.row
    put(write.id, {row[1] > 0 and row[1] or version, version, row[3], write.stay < 0 and row[4] or now + write.stay, write.bytes})
    redis.call('PUBLISH', channels .. write.token, '')
  end
  return 1
end

local function own_ids()
  return list(function() return arg() .. '\0' .. token end)
end

local function renew()
  for _, id in ipairs(own_ids()) do
    local row = get(id)
    if not row or row[3] <= now then return 0 end
    row[3] = now + lease
    put(id, row)
  end
  return 1
end

local function leave()
  for _, id in ipairs(own_ids()) do
    local row = get(id) or {0, 0, 0, 0}
    row[3] = 0
    put(id, row)
    redis.call('PUBLISH', channels .. token, id)
  end
  return 1
end

local done, result = pcall(({load = load, save = save, renew = renew, leave = leave})[operation])
if done or type(result) == 'table' then return result end
return redis.error_reply(tostring(result))
