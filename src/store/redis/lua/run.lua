-- Makes the transactions that a node has ready, in order. ARGV is the header, then each transaction.
--
-- A transaction is a list of reads, each with the answer that the node has assumed, and a list of
-- writes. The writes are made only if every answer is as assumed, so one that fails changes nothing.
-- The node is then told the real answers, and runs its step again.

-- A call from a connection that its node has given up must not run late, since the node has by then
-- assumed that it never will. A node that was taken for dead must join again, and so must one that
-- finds data missing.
local node = nodes.get(me)
local is_lost = not node.lease or node.has_lapsed or (node.serial or 0) < header.heard or not totals.jobs
if header.serial < (node.first_serial or 0) or (is_lost and not header.join) then
  return redis.error_reply('FENCED this node must join again')
elseif header.join and call('ZCOUNT', old_prefix .. 'leases', text(now), '+inf') > 0 then
  return redis.error_reply('OLDER nodes of format 1 have leases')
elseif header.join then
  membership.join(header.join)
end
node.takes_no_work = header.takes_no_work and 1 or nil
if header.settings then
  nodes.configure(header.settings)
end

local LOCK_TIME = 500

local function perform(operations, command)
  local operation = operations[command[1]]
  if operation then
    return operation(unpack(command, 2))
  end
  return call(unpack(command))
end

local function spell(answer)
  if type(answer) == 'table' then
    return table.concat(answer, ' ')
  end
  return answer == true and '1' or tostring(answer or '')
end

-- Returns the real answers, unless they are all as assumed.
local function check(assumptions)
  local answers, numbers, tickets, is_sound = {}, {}, {}, true
  records.has_found, records.locks = false, {}
  for index, assumption in ipairs(assumptions) do
    local answer, number, ticket = perform(reads, assumption[2])
    answers[index], numbers[index], tickets[index] = spell(answer), number or nil, ticket
    is_sound = is_sound and answers[index] == assumption[1]
  end
  if is_sound then
    return nil
  end
  for _, key in ipairs(records.locks or {}) do
    call('HSET', key, 'lock', me .. ' ' .. text(now + LOCK_TIME))
  end
  for index, number in pairs(numbers) do
    records.want(number, tickets[index])
  end
  return answers
end

local verdicts, has_written = {}, false
for index = 2, #ARGV do
  local transaction = cmsgpack.unpack(ARGV[index])
  local answers = check(transaction[1])
  verdicts[index - 1] = answers and '0' or '1'
  if answers then
    reply.answers[#reply.answers + 1] = answers
  else
    for _, command in ipairs(transaction[2]) do
      perform(writes, command)
      has_written = true
    end
    queue.dispatch()
  end
end
reply.verdicts = table.concat(verdicts)

-- If the reply is lost, the node finds out from these which of its transactions were made.
if has_written then
  node.serial = header.serial
  call('SET', prefix .. 'verdicts:' .. me, reply.verdicts)
end
reply.heard = node.serial or 0
if header.spare_numbers > 0 then
  reply.spare = { records.reserve('jobs', header.spare_numbers), records.reserve('tickets', header.spare_numbers) }
end
if header.tend then
  membership.tend(header.tend)
end
if not header.join then
  queue.dispatch()
end
queue.notify_followers()
records.send_wanted()
save_counters()
local clock = call('TIME')
reply.time = clock[1] * 1000000 + clock[2]
return cmsgpack.pack(reply)
