-- The server's half of the Redis store. The files in this folder are joined into one script.
-- It keeps rows and times leases; what a row means is the client's business.
--
-- It uses only hashes, sorted sets and pub/sub, which is all that a restricted user may.
-- No key has a TTL, so no volatile-* eviction policy can drop one.
local meta = KEYS[1] -- hash: the version counter, the ledgers, the clock, and which server this is
local entries = KEYS[2] -- hash: row id to {version, end of its timer, bytes}
local order = KEYS[3] -- sorted set of row ids, which sort by name and then by key
local leases = KEYS[4] -- hash: token to {end, whether it is overdue}
local due = KEYS[5] -- sorted set of row ids, and of tokens behind a NUL, by when each may be dead
local logs = KEYS[6] -- hash: the items of every log
local old_index, old_rows, old_ends = KEYS[7], KEYS[8], KEYS[9] -- see format1.lua

local consumed = 0
local function text()
  consumed = consumed + 1
  return ARGV[consumed]
end
local function number() return tonumber(text()) end
local function list(item)
  local items = {}
  for i = 1, number() do items[i] = item() end
  return items
end

local operation, era, stem, sender, caller, lease = text(), number(), text(), text(), text(), number()
local operations = {}

-- Unlike redis.call, this keeps the error's code on every version of Redis.
local function call(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

-- A full Redis refuses a script's first write if that needs memory, and none after it.
local function write_even_if_full() call('HDEL', meta, 'none') end

local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local stored = call('HMGET', meta, 'since', 'version', 'latest', 'offset', 'renewed-until')
local stored_era, version = tonumber(stored[1]), tonumber(stored[2]) or 0

-- Times are milliseconds on the server's wall clock, plus an offset that takes back any step backwards.
local wall_clock = math.floor(micros / 1000)
local stored_offset = tonumber(stored[4]) or 0
local now = math.max(wall_clock + stored_offset, tonumber(stored[3]) or 0)
local offset = now - wall_clock
local function record_time()
  write_even_if_full()
  call('HSET', meta, 'latest', now, 'offset', offset)
end

-- Until then a lease may be running that another server, or an earlier run of this one, has renewed.
local settled = (tonumber(stored[5]) or 0) + lease

-- Writes what era.rs has decided, unless another caller has done so since it looked.
function operations.record_server()
  local found = call('HMGET', meta, 'since', 'server')
  local expected_era, expected_server = text(), text()
  if (found[1] or '') ~= expected_era or (found[2] or '') ~= expected_server then return 0 end
  local run, predecessor, server, renewed_until, is_cluster = text(), text(), text(), number(), number() == 1
  record_time()
  call('HSET', meta, 'since', era, 'run', run, 'predecessor', predecessor, 'server', server)
  call('HSET', meta, 'renewed-until', renewed_until + offset)
  if is_cluster then
    -- While a slot is being moved, a script runs only if every one of its keys exists.
    for _, hash in ipairs({entries, leases, logs, old_rows}) do call('HSET', hash, 'none', '') end
    for _, set in ipairs({order, old_index}) do call('ZADD', set, 0, '') end
    for _, set in ipairs({due, old_ends}) do call('ZADD', set, '+inf', '') end
  end
  return 1
end

-- The script's last line calls this.
local function main()
  if stored_era ~= era and operation ~= 'record_server' then return {err = 'NEWERA the server has changed'} end
  if offset > stored_offset then pcall(record_time) end
  local done, result = pcall(operations[operation])
  if done or type(result) == 'table' then return result end
  return redis.error_reply(tostring(result))
end
