-- Joining, tending and leaving. What becomes of a lapsed node's jobs is for the node that finds it.

local FORGET_AFTER = 3600 * 1000

-- The slots and the visited tickets that Redis lists for a node. A negative `most` asks for all.
local function holdings(name, most)
  local slots_key, visits_key = prefix .. 'slots:' .. name, prefix .. 'visits:' .. name
  local slots = most < 0 and call('HGETALL', slots_key) or call('HRANDFIELD', slots_key, most, 'WITHVALUES')
  local visits = most < 0 and call('SMEMBERS', visits_key) or call('SRANDMEMBER', visits_key, most)
  return { node = name, slots = slots, visits = visits }
end

-- Whether the store is in use with another number of partitions, under which ids lead elsewhere.
function membership.has_other_partitions()
  if partition > 0 or (totals.partitions or 1) == partitions or (format == '2' and not totals.jobs) then
    return false
  end
  return call('EXISTS', prefix .. 'names', old_prefix .. 'totals') > 0 or nodes.living()[1] ~= nil
end

-- Registers this node on a new connection, and says what Redis knows of it.
function membership.join(joining)
  local node, old_totals = nodes.named[me], call('GET', old_prefix .. 'totals')
  local applied, is_known = node.serial or 0, node.lease ~= nil
  local is_counter_lost = not totals.jobs and format == '2' and not old_totals
  if not totals.jobs then
    -- Tickets are numbered from the time, so that no key or attempt from before a flush is used again.
    totals.jobs, totals.tickets = old_totals and cmsgpack.unpack(old_totals).jobs or 0, now * 1000
    if call('EXISTS', old_prefix .. 'history') == 1 then
      call('RENAME', old_prefix .. 'history', prefix .. 'history')
    end
  end
  call('SET', format_key, '2')
  totals.partitions = partitions

  -- A server that does not say which it is may be a new one at any join.
  local is_new_server = not joining.server or (totals.server and joining.server ~= totals.server)
  -- A primary that was replaced does not know it, but a node that comes back to it from another does.
  is_new_server = is_new_server or (node.server == joining.server and joining.last_server ~= joining.server
    and joining.was_cut_off)
  local is_certain = applied < header.heard or is_counter_lost or loss.has_forgotten_a_node(joining)
  if is_certain or (is_new_server and totals.jobs > 0) then
    loss.begin(joining, is_certain, is_new_server, applied)
  end
  totals.server, node.server = joining.server, joining.server
  if joining.was_cut_off then
    -- The other nodes may have been cut off too.
    totals.calm = now + joining.lease
  else
    -- The others tend at once, which tells them of this node, and of any flush.
    totals.last_join = math.max(now, (totals.last_join or 0) + 1)
    nodes.notify_all('joined')
  end
  if joining.has_missed_writes then
    records.outdate_all()
  end

  -- Kept until the node's next call, since this reply may be lost.
  node.had_lapsed = (node.has_lapsed or node.had_lapsed or not is_known) and 1 or nil
  reply.joined = {
    applied = applied, verdicts = call('GET', prefix .. 'verdicts:' .. me) or '',
    has_lapsed = node.had_lapsed ~= nil,
    holdings = holdings(me, -1), needs_migration = old_totals ~= false,
  }
  -- The reply that gave these slots their servers may have been lost.
  local slots = reply.joined.holdings.slots
  for index = 1, #slots, 2 do
    queue.report_server(slots[index], slots[index + 1]:match('%x+$'))
  end
  node.lease, node.first_serial, node.has_lapsed = joining.lease, header.serial, nil
  node.counts_alone = joining.counts_alone and 1 or nil
  call('ZREM', prefix .. 'departed', me)
  nodes.renew()
end

local function forget(name)
  call('ZREM', prefix .. 'departed', name)
  call('DEL', prefix .. 'verdicts:' .. name)
  local node = nodes.named[name]
  for field in pairs(node) do
    node[field] = nil
  end
end

-- Hands some of a node's work to this one to settle. Once there is none, the node has departed.
local function reap(name)
  local node = nodes.named[name]
  node.has_lapsed = name ~= me and 1 or nil
  loss.note_absent(node)
  reply.tended.abandoned = holdings(name, CHUNK)
  if call('EXISTS', prefix .. 'slots:' .. name, prefix .. 'visits:' .. name) == 0 then
    call('DEL', prefix .. 'routes:' .. name)
    call('ZREM', prefix .. 'leases', name)
    -- A node that was only stalled will ask which of its steps were made.
    call('ZADD', prefix .. 'departed', text(now + FORGET_AFTER), name)
    if name == me then
      forget(me)
    end
  end
end

local function due(key, most)
  return call('ZRANGEBYSCORE', prefix .. key, '-inf', text(now), 'LIMIT', 0, most)
end

-- The records stay listed, a lease later, in case this node fails to see to them.
local function claim_due(key, most)
  for _, item in ipairs(due(key, most)) do
    call('ZADD', prefix .. key, text(now + nodes.named[me].lease), item)
    reply.tended.due[#reply.tended.due + 1] = item
  end
  local next_due = call('ZRANGE', prefix .. key, 0, 0, 'WITHSCORES')[2]
  if next_due then
    tend_by(tonumber(next_due))
  end
end

-- Renews this node's lease, and finds what is due.
function membership.tend(tending)
  local node = nodes.named[me]
  nodes.renew()
  node.reported = totals.last_check
  reply.tended = { due = {}, last_join = totals.last_join or 0, has_peers = nodes.has_peers(), paused = queue.paused() }
  -- If no node has been here for so long, a lapsed lease says nothing about its node.
  if now - (totals.tended or now) > node.lease / 2 then
    totals.calm = math.max(totals.calm or 0, now + node.lease)
  end
  totals.tended = now
  for _, body in ipairs(tending.finished_uploads) do
    records.end_upload(body)
  end
  if tending.is_resigning then
    return reap(me)
  end

  local oldest = call('ZRANGE', prefix .. 'leases', 0, 0, 'WITHSCORES')
  local lapses = math.max(tonumber(oldest[2]), totals.calm or 0)
  tend_by(lapses)
  if tending.takes_chores then
    if lapses <= now then
      reap(oldest[1])
    end
    claim_due('deadlines', CHUNK)
    claim_due('expiry', CHUNK)
  end
  for _, body in ipairs(due('uploads', CHUNK)) do
    records.end_upload(body)
  end
  for _, name in ipairs(due('departed', CHUNK)) do
    forget(name)
  end
  call('ZREMRANGEBYSCORE', prefix .. 'marks', '-inf', text(now * 1000))
  records.trim_writes()
  history.trim(tending.history_length, tending.history_retention)
  loss.review()
  queue.has_moved = true
end
