-- A command costs Redis several times what one more field of it does. So changes to the keys that all jobs
-- share are kept here, and made with one or two commands for each key.
--
-- Any other command on such a key makes its changes first. That goes by the command's first key, so
-- `buffer.flush_all` must come before one that has several.

-- Well within what Lua can pass to a function.
local MOST_WORDS = 1000
local HASH, SORTED_SET, SET = { 'HSET', 'HDEL' }, { 'ZADD', 'ZREM' }, { 'SADD', 'SREM' }
local kinds, changes = {}, {}

local function send(command, key, words, count)
  for first = 1, count, MOST_WORDS do
    raw_call(command, key, unpack(words, first, math.min(first + MOST_WORDS - 1, count)))
  end
end

local function flush(key)
  local kind, kept = kinds[key], changes[key]
  local added, removed, added_count, removed_count = {}, {}, 0, 0
  for field, value in pairs(kept) do
    kept[field] = nil
    if not value then
      removed_count = removed_count + 1
      removed[removed_count] = field
    elseif kind == SET then
      added_count = added_count + 1
      added[added_count] = field
    else
      added_count = added_count + 2
      if kind == HASH then
        added[added_count - 1], added[added_count] = field, value
      else
        added[added_count - 1], added[added_count] = value, field
      end
    end
  end
  send(kind[2], key, removed, removed_count)
  send(kind[1], key, added, added_count)
end

function call(command, key, ...)
  if changes[key] then
    flush(key)
  end
  return raw_call(command, key, ...)
end

function buffer.flush_all()
  for key in pairs(changes) do
    flush(key)
  end
end

-- The changes to each key of a kind, by its name without the prefix. A change sets a field to its value or a
-- member to its score, or else to `true` in a plain set. `false` removes it.
local function changes_by_name(kind)
  return lazy(function(name)
    local key = prefix .. name
    kinds[key], changes[key] = kind, {}
    return changes[key]
  end)
end

local hashes, sorted_sets, sets = changes_by_name(HASH), changes_by_name(SORTED_SET), changes_by_name(SET)
local keys = prefixed(prefix)
buffer.hashes, buffer.sorted_sets = hashes, sorted_sets

function buffer.field(name, field)
  local value = hashes[name][field]
  if value == nil then
    return raw_call('HGET', keys[name], field)
  end
  return value
end

function writes.ZADD(name, score, member)
  sorted_sets[name][member] = score
end

function writes.ZREM(name, member)
  sorted_sets[name][member] = false
end

function writes.SADD(name, member)
  sets[name][member] = true
end

function writes.SREM(name, member)
  sets[name][member] = false
end
