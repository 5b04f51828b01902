-- Writing, all or nothing: every condition is checked before the first write.
local CONFLICT = false
local UNCHANGED = -1

-- A range of rows that must not have been written since the basis, and a name whose rows of 0.1.0 must not.
local function read_condition() return {from = text(), to = text(), old_name = text()} end

-- `from` and `to` are the row's id before and after. Either may be empty.
local function read_write() return {from = text(), before = text(), to = text(), after = text(), timer = number()} end

local function read_pair() return {text(), text()} end

local function holds(condition, basis)
  for _, id in ipairs(call('ZRANGEBYLEX', order, condition.from, condition.to)) do
    local row = get(id)
    if row and row.version > basis then return false end
  end
  for _, row in ipairs(condition.old_name ~= '' and format1.rows_of(condition.old_name) or {}) do
    if row.version > basis then return false end
  end
  return true
end

local function can_apply(write)
  if write.from ~= '' then
    write.row = (format1.is_row(write.before) and format1.get or get)(write.from)
    if not write.row or write.row.bytes ~= write.before then return false end
  end
  return write.to == '' or write.to == write.from or call('HEXISTS', entries, write.to) == 0
end

local function apply(write)
  local was_stored = write.from ~= '' and not format1.is_row(write.before)
  if format1.is_row(write.before) then format1.drop(write.from) end
  if was_stored and write.to ~= write.from then drop(write.from) end
  if write.to ~= '' then
    put(write.to, write.timer == UNCHANGED and write.row.timer_ends or now + write.timer, write.after)
    notify(token_of(write.to), '')
  elseif was_stored then
    notify(token_of(write.from), is_holder(write.from) and name_of(write.from) or '')
  end
end

-- Replies with whether each append has left its log overgrown.
function operations.save()
  local basis_era, basis, lease_change = number(), number(), text()
  local conditions, shards_read, writes = list(read_condition), list(text), list(read_write)
  local ledgers, appends = list(read_pair), list(read_pair)

  if basis_era ~= era and #shards_read + #conditions > 0 then return CONFLICT end
  if lease_change == 'require' and call('HEXISTS', leases, caller) == 0 then return CONFLICT end
  for _, shard in ipairs(shards_read) do
    if (tonumber(call('HGET', meta, 'version:' .. shard)) or 0) > basis then return CONFLICT end
  end
  for _, condition in ipairs(conditions) do
    if not holds(condition, basis) then return CONFLICT end
  end
  local adds_row, writes_own_row = false, false
  for _, write in ipairs(writes) do
    if not can_apply(write) then return CONFLICT end
    adds_row = adds_row or write.from == ''
    writes_own_row = writes_own_row or token_of(write.from) == caller or token_of(write.to) == caller
  end

  -- A full Redis takes no new callers, and lets those that it has finish.
  if not adds_row then write_even_if_full() end
  version = call('HINCRBY', meta, 'version', 1)
  record_time()
  for _, ledger in ipairs(ledgers) do
    call('HSET', meta, 'version:' .. ledger[1], version, 'ledger:' .. ledger[1], ledger[2])
  end
  if lease_change == 'begin' then extend_lease(caller, false) end
  if lease_change == 'end' then end_lease(caller) end
  if lease_change == 'end' and not writes_own_row then notify(caller, '') end
  for _, write in ipairs(writes) do apply(write) end
  local overgrown = {}
  for i, item in ipairs(appends) do
    local done, result = pcall(append, item[1], item[2])
    if not done and #writes == 0 then error(result) end
    overgrown[i] = done and result and 1 or 0
  end
  return overgrown
end
