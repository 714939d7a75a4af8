-- The history: a sorted set of entries, by job number.

local key = prefix .. 'history'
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

-- Notes an attempt in the job's entry. A webhook that was given up stays on show.
function writes.WEBHOOK(job, state, cause)
  local packed = entries[job] or call('ZRANGEBYSCORE', key, job, job)[1]
  local entry = packed and cmsgpack.unpack(packed)
  if entry and entry.webhook ~= 'failed' then
    entry.webhook, entry.webhook_error = state, cause ~= '' and cause or nil
    writes.HISTORY(job, '1', cmsgpack.pack(entry))
  end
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
  if excess > CHUNK * 8 or forgotten > CHUNK / 2 then
    tend_by(now)
  end
end
