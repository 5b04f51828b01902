-- The rows of 0.1.0, which stay where its jobs go on renewing them.
--
-- A row's id is its name, a NUL and its token as text. `old_index` sorts the ids, `old_ends` has
-- them by the time that each lapses, and `old_rows` maps each to
-- {ticket, version, attended until, retained until, bytes}.
local format1 = {}

function format1.is_row(bytes) return string.byte(bytes) == 1 end

-- Nothing for a row that has lapsed.
function format1.get(id)
  local packed = call('HGET', old_rows, id)
  local row = packed and cmsgpack.unpack(packed)
  if not row or math.max(row[3], row[4]) <= wall_clock then return nil end
  return {
    version = row[2],
    lease_left = math.max(row[3] - wall_clock, 0),
    timer_left = math.max(row[4] - wall_clock, 0),
    bytes = row[5],
  }
end

function format1.rows_of(name)
  local rows = {}
  for _, id in ipairs(call('ZRANGEBYLEX', old_index, '[' .. name .. '\0', '(' .. name .. '\1')) do
    rows[#rows + 1] = format1.get(id)
  end
  return rows
end

function format1.drop(id)
  call('ZREM', old_index, id)
  call('ZREM', old_ends, id)
  call('HDEL', old_rows, id)
  call('PUBLISH', stem .. string.sub(id, -36), '')
end

function format1.sweep(most)
  for _, id in ipairs(call('ZRANGEBYSCORE', old_ends, '-inf', wall_clock, 'LIMIT', 0, most)) do format1.drop(id) end
end
