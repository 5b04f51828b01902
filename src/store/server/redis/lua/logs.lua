-- A log is the fields LOG:FIRST to LOG:LAST of one hash.
local OVERGROWN = 32

local function bounds(log)
  local found = call('HMGET', logs, log .. ':first', log .. ':last')
  return tonumber(found[1]) or 1, tonumber(found[2]) or 0
end

-- Returns whether the log is due for compaction.
local function append(log, item)
  local first, last = bounds(log)
  call('HSET', logs, log .. ':' .. (last + 1), item, log .. ':last', last + 1)
  return last + 2 - first >= OVERGROWN
end

function operations.read_log()
  local log, items = text(), {}
  local first, last = bounds(log)
  for position = first, last do items[#items + 1] = call('HGET', logs, log .. ':' .. position) or nil end
  return {items, first, last}
end

function operations.compact_log()
  local log, first_read, last_read, summary = text(), number(), number(), text()
  local first, last = bounds(log)
  if first ~= first_read or last < last_read or last_read < first then return 0 end
  for position = first, last_read do call('HDEL', logs, log .. ':' .. position) end
  call('HSET', logs, log .. ':' .. last_read, summary, log .. ':first', last_read)
  return 1
end
