-- Rows and leases.
--
-- A row's id is its name, a NUL, and then 'h' with a holder's slot or 'w' with a waiter's place.
-- Both end in the 16 bytes of the token.
local function holders(name) return '[' .. name .. '\0h', '(' .. name .. '\0i' end
local function waiters(name) return '[' .. name .. '\0w', '(' .. name .. '\0x' end
local function name_of(id) return string.sub(id, 1, string.find(id, '\0', 1, true) - 1) end
local function token_of(id) return string.sub(id, -16) end
local function is_holder(id) return string.sub(id, #name_of(id) + 2, #name_of(id) + 2) == 'h' end

local function get(id)
  local packed = call('HGET', entries, id)
  if not packed then return nil end
  local row = cmsgpack.unpack(packed)
  return {version = row[1], timer_ends = row[2], timer_left = math.max(row[2] - now, 0), bytes = row[3]}
end

local function put(id, timer_ends, bytes)
  call('HSET', entries, id, cmsgpack.pack({version, timer_ends, bytes}))
  call('ZADD', order, 0, id)
  call('ZADD', due, timer_ends > now and timer_ends or now + lease, id)
end

local function drop(id)
  call('HDEL', entries, id)
  call('ZREM', order, id)
  call('ZREM', due, id)
end

local function channel(purpose, token)
  return stem .. purpose .. string.format(string.rep('%02x', 16), string.byte(token, 1, 16))
end

-- `name` is given if a holder's row has been removed from it, and is otherwise empty.
local function notify(token, name) call('PUBLISH', channel('rows:', token), sender .. token .. name) end

local function extend_lease(token, is_overdue)
  call('HSET', leases, token, cmsgpack.pack({now + lease, is_overdue}))
  call('ZADD', due, now + lease, '\0' .. token)
end

local function end_lease(token)
  call('HDEL', leases, token)
  call('ZREM', due, '\0' .. token)
end

-- Returns the time that is left of a lease, and whether it is overdue.
--
-- A lease ends when it is first found to have run out, and can be renewed until then. A step
-- forward of the clock makes all leases run out early. So one whose caller may have work running,
-- and is still connected, is first overdue for one more lease.
local function check_lease(token, may_be_working)
  local packed = call('HGET', leases, token)
  if not packed then return 0, false end
  local ends, is_overdue = unpack(cmsgpack.unpack(packed))
  local left = math.max(ends, settled) - now
  if left > 0 and (may_be_working or not is_overdue) then return left, is_overdue end
  if may_be_working and not is_overdue and call('PUBLISH', channel('caller:', token), '') > 0 then
    record_time()
    extend_lease(token, true)
    return lease, true
  end
  end_lease(token)
  return 0, false
end

-- The row with the state of its lease. A waiter whose lease has ended is dropped instead.
local function inspect(id)
  local row, holds = get(id), is_holder(id)
  if row then row.lease_left, row.is_overdue = check_lease(token_of(id), holds) end
  if row and (holds or row.lease_left > 0) then return row end
  if row or call('ZSCORE', order, id) then drop(id) end
  return nil
end

function operations.renew()
  if call('HEXISTS', leases, caller) == 0 then return 0 end
  local own = list(text)
  for _, id in ipairs(own) do
    if call('HEXISTS', entries, id) == 0 then return 0 end
  end
  record_time()
  extend_lease(caller, false)
  for _, id in ipairs(own) do call('ZADD', due, now + lease, id) end
  return 1
end
