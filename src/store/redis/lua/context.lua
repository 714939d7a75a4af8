-- The script is this file, then each of the others as a block, with run.lua last.
--
-- It knows nothing of a job's life: records are opaque here, and the rules are in src/job. It does
-- what must be atomic among nodes: compare-and-set, slots, leases and the check for lost data.
-- Times are milliseconds.

local prefix, call = KEYS[1], redis.call
local header = cmsgpack.unpack(ARGV[1])
local me, now = header.node, header.now
-- The most that one call does of anything that can wait, so that none holds Redis up.
local CHUNK = 128

-- A transaction names its reads and writes. A name that is not in these tables is a Redis command.
local reads, writes = {}, {}
local nodes, records, waiting, queue, loss, membership = {}, {}, {}, {}, {}, {}
local reply = { answers = {}, jobs = {}, grants = {}, servers = {} }

-- Lua would spell a large number with an exponent.
local function text(number)
  return string.format('%d', number)
end

local function tend_by(time)
  reply.tend_at = math.min(reply.tend_at or time, time)
end

local function read_hash(key)
  local list, hash = call('HGETALL', key), {}
  for index = 1, #list, 2 do
    hash[list[index]] = list[index + 1]
  end
  return hash
end

-- A hash of numbers that is read once, changed in place, and written when the script ends.
local counter_sets = {}

local function counters(name)
  if not counter_sets[name] then
    local stored, values = read_hash(prefix .. name), {}
    for field, value in pairs(stored) do
      values[field] = tonumber(value)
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
      if tonumber(set.stored[field]) ~= value then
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
local format_key, old_prefix = prefix:gsub(':v%d+:$', ':format'), (prefix:gsub(':v%d+:$', ':v1:'))
local format = call('GET', format_key)
if format and format ~= '2' and format ~= '1' then
  return redis.error_reply('FORMAT ' .. (format:match('^%d+$') or 'unknown'))
end

local totals = counters('totals')
