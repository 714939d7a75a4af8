-- Makes the transactions that a node has ready, in order. ARGV is the header, then each transaction
-- with its records after it.
--
-- A transaction is a list of reads, each with the answer that the node has assumed, and a list of
-- writes. The writes are made only if every answer is as assumed, so one that fails changes nothing.
-- The node is then told the real answers, and runs its step again.
--
-- It comes as one run of values, since a table for each command would cost more than the command. A read
-- is its number of words, the assumed answer and those words. A zero follows the last. A write is its number
-- of words and those words. The last value is the number of records. A run that is too long for Lua's stack comes
-- as an array.
--
-- Lua hashes every byte of each string that it makes. So a record is an argument of its own, which is made only
-- once, and `true` stands for it among the words.

-- A call from a connection that its node has given up must not run late, since the node has by then
-- assumed that it never will. A node that was taken for dead must join again, and so must one that
-- finds data missing.
local node = nodes.named[me]
local is_lost = not node.lease or node.has_lapsed or (node.serial or 0) < header.heard or not totals.jobs
if header.serial < (node.first_serial or 0) or (is_lost and not header.join) then
  return redis.error_reply('FENCED this node must join again')
elseif header.join and call('ZCOUNT', old_prefix .. 'leases', text(now), '+inf') > 0 then
  return redis.error_reply('OLDER nodes of format 1 have leases')
elseif header.join and membership.has_other_partitions() then
  return redis.error_reply('PARTITIONS their number differs')
elseif header.join then
  membership.join(header.join)
else
  node.had_lapsed = nil
end
records.skip_job_numbers(header.last_job)
node.takes_no_work = header.takes_no_work and 1 or nil
if header.waits_for_replicas then
  -- WAIT goes by the connection's last write. With this one, it also covers what the call has only read.
  node.last_call = header.serial
end
if header.settings then
  nodes.configure(header.settings)
end

local function run_command(name, key, ...)
  return call(name, prefix .. key, ...)
end

local function spell(answer)
  if answer == true or not answer then
    return answer and '1' or ''
  end
  return type(answer) == 'table' and table.concat(answer, ' ') or tostring(answer)
end

-- The answer to the read that begins at `at`, then the job and the ticket that it is about.
local function answer_to(words, at)
  local read = reads[words[at + 2]]
  local answer, number, ticket = (read or run_command)(unpack(words, read and at + 3 or at + 2, at + 1 + words[at]))
  return spell(answer), number, ticket
end

-- Returns where the writes begin, if every answer is as assumed.
local function check(words)
  local at = 1
  while words[at] ~= 0 do
    local assumed = words[at + 1]
    -- Most reads are of a job, and find it unlocked and unchanged.
    local is_current = words[at + 2] == 'JOB' and records.version(words[at + 3]) == assumed
    if not assumed or not (is_current or answer_to(words, at) == assumed) then
      return nil
    end
    at = at + 2 + words[at]
  end
  return at + 1
end

-- Gives the node what it needs to run the step again.
local function refuse(words)
  local at, answers = 1, {}
  records.begin_refusal()
  while words[at] ~= 0 do
    local answer, number, ticket = answer_to(words, at)
    answers[#answers + 1] = answer
    if number then
      records.want(number, ticket)
    end
    at = at + 2 + words[at]
  end
  records.lock()
  reply.answers[#reply.answers + 1] = answers
end

-- `argument` is the index in ARGV before that of the first record.
local function write_all(words, at, argument)
  while words[at] do
    local last, write = at + words[at], writes[words[at + 1]]
    if write and last == at + 3 then
      -- The commonest length, which has no record. `unpack` would cost as much as such a write.
      write(words[at + 2], words[last])
    else
      for index = at + 4, last do
        if words[index] == true then
          argument = argument + 1
          words[index] = ARGV[argument]
        end
      end
      (write or run_command)(unpack(words, write and at + 2 or at + 1, last))
    end
    at = last + 1
  end
end

local verdicts, has_written, argument = {}, false, 2
while ARGV[argument] do
  local words = { cmsgpack.unpack(ARGV[argument]) }
  words = words[2] == nil and words[1] or words
  local record_count = words[#words]
  words[#words] = nil
  local at = check(words)
  verdicts[#verdicts + 1] = at and '1' or '0'
  if not at then
    refuse(words)
  elseif words[at] then
    write_all(words, at, argument)
    has_written = true
  end
  if queue.has_moved and at then
    queue.dispatch()
  end
  argument = argument + 1 + record_count
end
history.save()
reply.verdicts = table.concat(verdicts)

-- If the reply is lost, the node finds out from these which of its transactions were made.
if has_written then
  node.serial = header.serial
  call('SET', prefix .. 'verdicts:' .. me, reply.verdicts)
end
if header.spare_numbers > 0 then
  reply.spare = { records.reserve('jobs', header.spare_numbers), records.reserve('tickets', header.spare_numbers) }
end
if header.tend then
  buffer.flush_all()
  membership.tend(header.tend)
  local clock = redis.call('TIME')
  reply.time = clock[1] * 1000000 + clock[2]
end
if not header.join then
  queue.dispatch()
end
queue.notify_followers()
records.send_wanted()
reply.heard, reply.last_job = node.serial or 0, totals.jobs
save_counters()
buffer.flush_all()
return cmsgpack.pack(reply)
