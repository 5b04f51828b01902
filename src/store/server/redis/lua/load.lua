-- Reading. Each of the three queries replies as `Reply` in load.rs expects.
local PAGE = 128
local SWEPT = 16
local MOST_NEGLECTED = 64
-- One caller is enough to clear a name, so the others do not hear of it for this long.
local CLEARING_TIME = 1000

local settling = math.max(settled - now, 0)

local function add(rows, row)
  rows[#rows + 1] = {row.bytes, row.lease_left, row.timer_left}
end

-- Adds up to `most` live waiters, going from one bound towards the other. Returns how many there were.
local function add_waiters(rows, command, from, to, most)
  local found = 0
  while found < most do
    local wanted = math.min(most - found, PAGE)
    local ids = call(command, order, from, to, 'LIMIT', 0, wanted)
    for _, id in ipairs(ids) do
      local row = inspect(id)
      if row then
        add(rows, row)
        found = found + 1
      end
      from = '(' .. id
    end
    if #ids < wanted then break end
  end
  return found
end

-- Returns the lock for the reply, and for how long a holder of it is overdue.
local function load_lock(name, front, place, ahead)
  local rows, overdue, is_partial = {}, 0, false
  for _, id in ipairs(call('ZRANGEBYLEX', order, holders(name))) do
    local row = inspect(id)
    if row then add(rows, row) end
    if row and row.is_overdue then overdue = math.max(overdue, row.lease_left) end
  end
  for _, row in ipairs(format1.rows_of(name)) do add(rows, row) end
  local first, last = waiters(name)
  local found = add_waiters(rows, 'ZRANGEBYLEX', first, last, front)
  if place ~= '' then
    local id = name .. '\0' .. place
    local own = inspect(id)
    if own then add(rows, own) end
    found = found + add_waiters(rows, 'ZREVRANGEBYLEX', '(' .. id, first, ahead)
    is_partial = call('ZLEXCOUNT', order, first, '(' .. id) > found
  end
  return {name, rows, is_partial and 1 or 0}, overdue
end

-- Drops some dead waiters and leases, and lists the names of dead holders, whoever asks for them.
local function sweep(most, neglected)
  format1.sweep(most)
  local listed = {}
  for _, id in ipairs(call('ZRANGEBYSCORE', due, '-inf', now, 'LIMIT', 0, most)) do
    local left = 0
    if string.byte(id) == 0 then
      left = check_lease(token_of(id), true)
    else
      local row, name = inspect(id), name_of(id)
      left = row and math.max(row.lease_left, row.timer_left) or 0
      if row and left == 0 then
        if #neglected == MOST_NEGLECTED then return end
        if not listed[name] then neglected[#neglected + 1] = name end
        listed[name], left = true, CLEARING_TIME
      end
    end
    call('ZREM', due, id)
    if left > 0 then call('ZADD', due, now + left, id) end
  end
end

local function reply(locks)
  local ledgers = list(function() return call('HGET', meta, 'ledger:' .. text()) end)
  local neglected = {}
  -- A server that takes no writes can still be read.
  pcall(sweep, SWEPT + math.min(#locks, MOST_NEGLECTED), neglected)
  return {micros, version, settling, locks, ledgers, neglected}
end

function operations.load_locks()
  local front, place, ahead = number(), text(), number()
  return reply(list(function()
    local lock, overdue = load_lock(text(), front, place, ahead)
    -- Its holder is more likely dead than alive, so callers wait to see, and are not locked out.
    settling = math.max(settling, overdue)
    return lock
  end))
end

function operations.load_everything()
  local front, locks, seen = number(), {}, {}
  for _, index in ipairs({order, old_index}) do
    local id = call('ZRANGEBYLEX', index, '(', '+', 'LIMIT', 0, 1)[1]
    while id do
      local name = name_of(id)
      if not seen[name] then locks[#locks + 1] = load_lock(name, front, '', 0) end
      seen[name] = true
      id = call('ZRANGEBYLEX', index, '[' .. name .. '\1', '+', 'LIMIT', 0, 1)[1]
    end
  end
  return reply(locks)
end

function operations.load_rows()
  return reply(list(function()
    local id, rows = text(), {}
    local row = inspect(id)
    if row then add(rows, row) end
    return {name_of(id), rows, 0}
  end))
end
