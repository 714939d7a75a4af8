-- The history: a sorted set of entries, by job number. Three more sets list some of those jobs.

local key = prefix .. 'history'
local LISTS = { 'undelivered', 'incidents:failure', 'incidents:undelivered_write' }
-- The entries that this call has set, and the last run of consecutive jobs whose old entries are to go.
local entries, first, last = {}, nil, nil

local function remove_run()
  if first then
    raw_call('ZREMRANGEBYSCORE', key, text(first), text(last))
    first = nil
  end
end

-- Replaces a job's entry. Without `entry` it only removes the old one.
function writes.HISTORY(job, may_be_listed, entry)
  if may_be_listed == '1' then
    local number = tonumber(job)
    if not first or number ~= last + partitions then
      remove_run()
      first = number
    end
    last = number
  end
  entries[job] = entry
end

function history.save()
  remove_run()
  for job, entry in pairs(entries) do
    buffer.sorted_sets.history[entry] = job
  end
  entries = {}
end

-- Lists a job that has no entry yet, and keeps only the newest `most` of its kind.
function writes.INCIDENT(job, kind, most, is_undelivered, entry)
  if entries[job] or call('ZCOUNT', key, job, job) > 0 then
    return
  end
  local alike, undelivered = prefix .. 'incidents:' .. kind, buffer.sorted_sets.undelivered
  entries[job], undelivered[job] = entry, is_undelivered == '1' and job
  raw_call('ZADD', alike, job, job)
  if raw_call('ZCARD', alike) > tonumber(most) then
    local oldest = raw_call('ZPOPMIN', alike)[1]
    writes.HISTORY(oldest, '1')
    undelivered[oldest] = false
  end
end

local function change_entry(job, change)
  local packed = entries[job] or call('ZRANGEBYSCORE', key, job, job)[1]
  if packed then
    local entry = cmsgpack.unpack(packed)
    change(entry)
    writes.HISTORY(job, '1', cmsgpack.pack(entry))
  end
end

-- Notes an attempt. A webhook that was given up stays on show.
function writes.WEBHOOK(job, state, cause)
  change_entry(job, function(entry)
    if entry.webhook ~= 'failed' then
      entry.webhook, entry.webhook_error = state, cause ~= '' and cause or nil
    end
  end)
end

function writes.JOINED(job, ids)
  change_entry(job, function(entry)
    entry.joined = ids
  end)
end

function history.trim(most, retention)
  local excess, forgotten = call('ZCARD', key) - most, 0
  if excess > 0 then
    call('ZREMRANGEBYRANK', key, 0, math.min(excess, CHUNK * 8) - 1)
  end
  for _, member in ipairs(call('ZRANGE', key, 0, CHUNK - 1)) do
    -- Format 1 listed an unfinished job by its number alone.
    local ended = not tonumber(member) and cmsgpack.unpack(member).ended
    if ended and now < ended + retention then
      break
    elseif ended then
      forgotten = forgotten + call('ZREM', key, member)
    end
  end
  if excess > 0 or forgotten > 0 then
    local oldest = call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]
    for _, name in ipairs(LISTS) do
      call('ZREMRANGEBYSCORE', prefix .. name, '-inf', oldest and '(' .. oldest or '+inf')
    end
  end
  if excess > CHUNK * 8 or forgotten > CHUNK / 2 then
    tend_by(now)
  end
end
