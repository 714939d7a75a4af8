-- Jobs, the names that lead to them, and large bodies.
--
-- A job is a hash: its version, its record, its request or outcome, and a field for each ticket.
-- A read returns its answer, and then the job and ticket that the node needs if its guess was wrong.

local writes_key, hashes = prefix .. 'writes', buffer.hashes
-- A job with more fields than this is sent back only with the tickets that were asked for.
local SMALL_JOB = 16
local MOST_WRITES = 100000
local wanted = {}

local LOCK_TIME = 500
-- The `version` of each job that this call has read or written. A lock follows it, after a space.
local versions, locks, job_prefix = {}, nil, prefix .. 'job:'

function records.begin_refusal()
  locks, records.has_found = nil, false
end

function records.version(number)
  local version = versions[number]
  if version == nil then
    version = raw_call('HGET', job_prefix .. number, 'version')
    versions[number] = version
  end
  return version
end

-- A step that keeps losing to other nodes asks to `lock` the job. That only makes their writes
-- wait for a moment. It gets all its locks or none, so two steps never wait for each other for long.
function reads.JOB(number, intent, ticket)
  local version = records.version(number)
  if version and string.find(version, ' ', 1, true) then
    local holder, ends
    version, holder, ends = version:match('(%S+) (%x+) (%d+)')
    if intent ~= 'read' and holder ~= me and now < tonumber(ends) then
      locks = false
      return 'locked', number, ticket
    end
  end
  if intent == 'lock' and version and locks ~= false then
    locks = locks or {}
    locks[number] = version
  end
  return version, number, ticket
end

-- For a transaction that was not made. The job's next write ends its lock.
function records.lock()
  for number, version in pairs(locks or {}) do
    writes.JOB(number, version .. ' ' .. me .. ' ' .. text(now + LOCK_TIME))
  end
end

function writes.JOB(number, version, ...)
  versions[number] = version
  raw_call('HSET', job_prefix .. number, 'version', version, ...)
end

function writes.REMOVE_JOB(number)
  versions[number] = false
  raw_call('UNLINK', job_prefix .. number)
end

function reads.NAME(name)
  local number = buffer.field('names', name)
  records.has_found = records.has_found or number
  return number, number
end

function reads.TICKET(ticket)
  local number = buffer.field('names', 't' .. ticket)
  return number, number, ticket
end

function reads.ID(name)
  local ticket = buffer.field('names', name)
  return ticket, ticket and reads.TICKET(ticket), ticket
end

-- Without `number` it removes the name.
function writes.NAME(name, number)
  hashes.names[name] = number or false
end

function writes.UNLIST(name, number)
  if buffer.field('names', name) == number then
    writes.NAME(name)
  end
end

-- `ticket` is a ticket's key, or `*` for all of them.
function records.want(number, ticket)
  wanted[number] = wanted[number] or {}
  if ticket and ticket ~= '' then
    wanted[number][ticket] = true
  end
end

function records.send_wanted()
  for number, tickets in pairs(wanted) do
    local key, fields = job_prefix .. number, {}
    local is_whole = tickets['*'] or call('HLEN', key) <= SMALL_JOB
    if is_whole then
      fields = call('HGETALL', key)
    else
      tickets.version, tickets.job, tickets.message = true, true, true
      for field in pairs(tickets) do
        fields[#fields + 1], fields[#fields + 2] = field, call('HGET', key, field) or ''
      end
    end
    reply.jobs[#reply.jobs + 1] = { tonumber(number), is_whole, fields }
  end
end

-- New jobs get numbers above `last`.
function records.skip_job_numbers(last)
  last = math.max(last, totals.jobs)
  totals.jobs = last + (partition - last) % partitions
end

-- Returns the first of `count` new numbers.
function records.reserve(counter, count)
  local step = counter == 'jobs' and partitions or 1
  totals[counter] = totals[counter] + count * step
  return totals[counter] - (count - 1) * step
end

function reads.HAS_OLD_JOB(number)
  return call('EXISTS', old_prefix .. 'job:' .. number)
end

function writes.REMOVE_OLD_JOB(number)
  call('UNLINK', old_prefix .. 'job:' .. number)
end

-- A request that is about to find another job to join needs no job number, and so leaves no gap.
function reads.RESERVE(jobs, tickets, is_wary)
  jobs = is_wary == '1' and records.has_found and 0 or tonumber(jobs)
  local first_job, first_ticket = records.reserve('jobs', jobs), records.reserve('tickets', tonumber(tickets))
  return table.concat({ text(first_job), jobs, text(first_ticket), tickets }, ' ')
end

function reads.OTHER_RULES(name, rules)
  local function count(start)
    return call('ZLEXCOUNT', prefix .. 'key_rules', '[' .. start .. ' ', '(' .. start .. '!')
  end
  local named = count(name)
  return named > 0 and named > count(name .. ' ' .. rules)
end

-- Read your writes: a write stamps its scopes with the next job's number, and a read with a lower
-- number is out of date. `all_written` is a stamp for every scope.
local stamped, stamp

function writes.WRITTEN(path, address)
  if stamped ~= totals.jobs then
    stamped, stamp = totals.jobs, text(totals.jobs + 1)
  end
  local stamps = hashes.writes
  stamps[path], stamps[address] = stamp, stamp
end

function records.outdate_all()
  totals.all_written = totals.jobs + 1
end

function reads.OUTDATED(number, path, address)
  local newest, old = totals.all_written or 0, totals.old_writes_through or 0
  number = tonumber(number)
  for _, key in ipairs({ writes_key, number < old and writes_key .. ':old' or nil }) do
    for _, found in ipairs(call('HMGET', key, path, address)) do
      newest = math.max(newest, tonumber(found) or 0)
    end
  end
  return number < newest
end

-- A full hash of stamps takes the place of the one before, whose stamps then count for every scope.
function records.trim_writes()
  if call('HLEN', writes_key) >= MOST_WRITES then
    call('UNLINK', writes_key .. ':old')
    call('RENAME', writes_key, writes_key .. ':old')
    totals.all_written = math.max(totals.all_written or 0, totals.old_writes_through or 0)
    totals.old_writes_through = totals.jobs + 1
  end
end

-- A body stays for as long as a record refers to it, or its upload is listed.
function writes.HOLD(body, change)
  if call('HINCRBY', prefix .. 'holders', body, change) <= 0 then
    call('HDEL', prefix .. 'holders', body)
    if not call('ZSCORE', prefix .. 'uploads', body) then
      call('UNLINK', prefix .. 'body:' .. body)
    end
  end
end

function records.end_upload(body)
  call('ZREM', prefix .. 'uploads', body)
  writes.HOLD(body, 0)
end
