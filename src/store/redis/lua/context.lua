-- The script is this file, then each of the others as a block, with run.lua last.
--
-- It knows nothing of a job's life: records are opaque here, and the rules are in src/job. It does
-- what must be atomic among nodes: compare-and-set, slots, leases and the check for lost data.
-- Times are milliseconds.

-- buffer.lua replaces `call`. `raw_call` is for keys that are never buffered.
local prefix, call, raw_call = KEYS[1], redis.call, redis.call
local unpack, tonumber, pairs, type = unpack, tonumber, pairs, type
local header = cmsgpack.unpack(ARGV[1])
local me, now = header.node, header.now
-- A job's number leaves `partition` as its remainder when it is divided by `partitions`.
local partition, partitions = unpack(header.partition)
-- The most that one call does of anything that can wait, so that none holds Redis up.
local CHUNK = 128

-- A transaction names its reads and writes. A name that is not in these tables is a Redis command,
-- whose key lacks the prefix.
local reads, writes = {}, {}
local buffer, nodes, records, history, waiting, queue, loss, membership = {}, {}, {}, {}, {}, {}, {}, {}
local reply = { answers = {}, jobs = {}, grants = {}, servers = {} }

-- Lua would spell a large number with an exponent.
local function text(number)
  return string.format('%d', number)
end

-- A table whose entries are made when they are first read. Reading one costs far less than a call.
local function lazy(make)
  return setmetatable({}, {
    __index = function(made, key)
      local value = make(key)
      made[key] = value
      return value
    end,
  })
end

-- Names that begin with `start`, by what follows it.
local function prefixed(start)
  return lazy(function(rest)
    return start .. rest
  end)
end

local function tend_by(time)
  reply.tend_at = math.min(reply.tend_at or time, time)
end

-- A hash of numbers that is read once, changed in place, and written when the script ends.
local counter_sets = {}

local function counters(name)
  if not counter_sets[name] then
    local list, stored, values = call('HGETALL', prefix .. name), {}, {}
    for index = 1, #list, 2 do
      local field, value = list[index], tonumber(list[index + 1])
      stored[field], values[field] = value, value
    end
    counter_sets[name] = { stored = stored, values = values }
  end
  return counter_sets[name].values
end

-- A count that reaches zero is removed.
local function add_to(counts, name, change)
  local count = (counts[name] or 0) + change
  counts[name] = count > 0 and count or nil
end

local function save_counters()
  for name, set in pairs(counter_sets) do
    local changed = {}
    for field, value in pairs(set.values) do
      if set.stored[field] ~= value then
        changed[#changed + 1], changed[#changed + 2] = field, text(value)
      end
    end
    if changed[1] then
      call('HSET', prefix .. name, unpack(changed))
    end
    for field in pairs(set.stored) do
      if not set.values[field] then
        call('HDEL', prefix .. name, field)
      end
    end
  end
end

-- This comes before anything else is read or written. The key's name is the same in every format.
local base = prefix:sub(1, -#'v2:' - 1)
local format_key, old_prefix = base .. 'format', base .. 'v1:'
local format = call('GET', format_key)
if format and format ~= '2' and format ~= '1' then
  return redis.error_reply('FORMAT ' .. (format:match('^%d+$') or 'unknown'))
end

local totals = counters('totals')
