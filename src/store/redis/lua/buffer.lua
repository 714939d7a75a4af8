-- A command costs Redis several times what one more field of it does. So changes to the keys that all jobs
-- share are kept here, and made with one or two commands for each key.
--
-- Any other command on such a key makes its changes first. That goes by the command's first key, so
-- `buffer.flush_all` must come before one that has several.

-- Well within what Lua can pass to a function.
local MOST_WORDS = 1000
local buffers = {}

local function send(command, key, words, count)
  for first = 1, count, MOST_WORDS do
    raw_call(command, key, unpack(words, first, math.min(first + MOST_WORDS - 1, count)))
  end
end

local function flush(key)
  local kind, changes = unpack(buffers[key])
  local added, removed, added_count, removed_count = {}, {}, 0, 0
  buffers[key] = nil
  for field, value in pairs(changes) do
    if value then
      added_count = added_count + kind.width
      added[added_count - kind.width + 1] = kind.is_value_first and value or field
      added[added_count] = kind.is_value_last and value or field
    else
      removed_count = removed_count + 1
      removed[removed_count] = field
    end
  end
  send(kind.remove, key, removed, removed_count)
  send(kind.add, key, added, added_count)
end

function call(command, key, ...)
  if buffers[key] then
    flush(key)
  end
  return raw_call(command, key, ...)
end

function buffer.flush_all()
  for key in pairs(buffers) do
    flush(key)
  end
end

-- Makes a function that sets a field or a member, and removes it if given no value.
local function setter(kind)
  return function(key, field, value)
    local kept = buffers[key]
    if not kept then
      kept = { kind, {} }
      buffers[key] = kept
    end
    kept[2][field] = value or false
  end
end

buffer.set_field = setter({ add = 'HSET', remove = 'HDEL', width = 2, is_value_last = true })
buffer.set_score = setter({ add = 'ZADD', remove = 'ZREM', width = 2, is_value_first = true })
buffer.set_member = setter({ add = 'SADD', remove = 'SREM', width = 1 })

function buffer.field(key, field)
  local value = buffers[key] and buffers[key][2][field]
  if value == nil then
    return raw_call('HGET', key, field)
  end
  return value
end

function writes.ZADD(name, score, member)
  buffer.set_score(prefix .. name, member, score)
end

function writes.ZREM(name, member)
  buffer.set_score(prefix .. name, member)
end

function writes.SADD(name, member)
  buffer.set_member(prefix .. name, member, true)
end

function writes.SREM(name, member)
  buffer.set_member(prefix .. name, member)
end
