-- Slots, and the order in which queued jobs are given them.
--
-- Invariants:
-- - a job waits only while no living node has both its route and room for it;
-- - of the jobs that some node has room for, the one whose request came first goes first;
-- - a slot is only granted here. Its node starts the job in a step of its own, so a job that was
--   meant for a dead node is known never to have been sent.

local RECENT_DURATIONS = 15
local backlog, others
local unreachable, timed, grants = {}, {}, 0

local function waiting_key(route)
  return prefix .. 'waiting:' .. route
end

-- The upstream of each route that has jobs waiting.
local function backlogged()
  backlog = backlog or read_hash(prefix .. 'backlog')
  return backlog
end

local function length(route)
  return backlogged()[route] and call('ZCARD', waiting_key(route)) or 0
end

-- The calls under way, by route and by upstream. With `concurrency_scope = "node"` each node has its own.
local function running(name)
  return counters(nodes.get(name).counts_alone and 'running:' .. name or 'running')
end

local function count_slot(name, route, upstream, change)
  local counts = running(name)
  for _, counter in ipairs({ 'route ' .. route, 'upstream ' .. upstream }) do
    local count = (counts[counter] or 0) + change
    counts[counter] = count > 0 and count or nil
  end
end

local function is_crowded(name, upstream)
  return (running(name)['upstream ' .. upstream] or 0) >= nodes.get(name).concurrency
end

-- True if the node has room; false if no node can have; nil if another might.
local function has_room(name, route, upstream)
  local cap = not unreachable[name] and nodes.takes_work(name) and nodes.cap(name, route)
  if not cap then
    return nil
  elseif not is_crowded(name, upstream) and (running(name)['route ' .. route] or 0) < cap then
    return true
  elseif not nodes.get(name).counts_alone then
    return false
  end
end

-- A node with a free slot, which is this one if it can be.
local function find_node(route, upstream)
  local name, is_free = me, has_room(me, route, upstream)
  if is_free == nil then
    others = others or nodes.living()
    for index = 1, #others do
      name = others[(index + header.serial) % #others + 1]
      is_free = has_room(name, route, upstream)
      if is_free ~= nil then
        break
      end
    end
  end
  return is_free and name
end

-- During a check for lost data no slot is granted. A new keyed job waits too, since its key may be
-- one that Redis has lost, but a job that can do no harm may overtake.
function reads.SLOT(route, upstream, is_keyed, may_overtake)
  local is_next = not backlogged()[route]
  if totals.check_through then
    is_next = is_keyed == '0' and (is_next or may_overtake == '1')
  end
  return is_next and has_room(me, route, upstream)
end

function reads.FULL(route, upstream, max_queue)
  local waiting = length(route)
  return waiting >= tonumber(max_queue) and (waiting > 0 or not find_node(route, upstream))
end

-- Other routes are in the way only while the upstream itself has no room.
function reads.AHEAD(route, upstream, arrival)
  local ahead = 0
  for other, its_upstream in pairs(backlogged()) do
    if other == route or (its_upstream == upstream and is_crowded(me, upstream)) then
      ahead = ahead + call('ZCOUNT', waiting_key(other), '-inf', '(' .. arrival)
    end
  end
  return ahead
end

function reads.LOAD(route)
  return length(route) .. ' ' .. (running(me)['route ' .. route] or 0)
end

function writes.TAKE(attempt, job, route, upstream, name)
  name = name or me
  if call('HSETNX', prefix .. 'slots:' .. name, attempt, job .. ' ' .. route .. ' ' .. upstream) == 1 then
    count_slot(name, route, upstream, 1)
  end
end

function writes.FREE(name, attempt)
  local slot = call('HGET', prefix .. 'slots:' .. name, attempt)
  if slot then
    local route, upstream = slot:match(' (%x+) (%x+)')
    call('HDEL', prefix .. 'slots:' .. name, attempt)
    count_slot(name, route, upstream, -1)
    queue.has_moved = true
  end
end

function writes.ENQUEUE(route, upstream, arrival, job)
  call('ZADD', waiting_key(route), arrival, job)
  if not backlogged()[route] then
    backlog[route] = upstream
    call('HSET', prefix .. 'backlog', route, upstream)
  end
  queue.has_moved = true
end

function writes.DEQUEUE(route, job)
  queue.has_shortened = call('ZREM', waiting_key(route), job) == 1 or queue.has_shortened
  if backlogged()[route] and call('EXISTS', waiting_key(route)) == 0 then
    backlog[route] = nil
    call('HDEL', prefix .. 'backlog', route)
  end
end

-- One figure for each route from each call of the script is enough for an estimate.
function writes.TOOK(route, duration)
  if not timed[route] then
    timed[route] = true
    local recent = { duration }
    for earlier in (call('HGET', prefix .. 'durations', route) or ''):gmatch('%d+') do
      recent[#recent + 1] = #recent < RECENT_DURATIONS and earlier or nil
    end
    call('HSET', prefix .. 'durations', route, table.concat(recent, ' '))
  end
end

local function next_in_line()
  local first
  for route, upstream in pairs(backlogged()) do
    local name = find_node(route, upstream)
    local head = name and call('ZRANGE', waiting_key(route), 0, 0, 'WITHSCORES')
    if head and not head[1] then
      writes.DEQUEUE(route, '')
    elseif head and (not first or tonumber(head[2]) < first.arrival) then
      first = { job = head[1], arrival = tonumber(head[2]), route = route, upstream = upstream, node = name }
    end
  end
  return first
end

local function grant(it)
  -- Its client may still be waiting on the node that admitted it, and can be streamed to only there.
  local home = call('HGET', prefix .. 'job:' .. it.job, 'home')
  local name = home and has_room(home, it.route, it.upstream) and home or it.node
  local attempt = records.reserve('tickets', 1)
  if name == me then
    reply.grants[#reply.grants + 1] = { attempt, tonumber(it.job) }
    records.want(it.job)
  elseif not nodes.notify(name, 'granted ' .. text(attempt) .. ' ' .. it.job) then
    unreachable[name] = true
    return
  end
  writes.TAKE(text(attempt), it.job, it.route, it.upstream, name)
  writes.DEQUEUE(it.route, it.job)
end

function queue.dispatch()
  while queue.has_moved and not totals.check_through do
    local it = next_in_line()
    if it and grants < CHUNK then
      grants = grants + 1
      grant(it)
    else
      queue.has_moved, reply.tend_at = false, it and now or reply.tend_at
    end
  end
end

-- Each node that follows a place in a queue hears once, and asks again if it still wants to.
function queue.notify_followers()
  for _, name in ipairs(queue.has_shortened and call('SPOP', prefix .. 'followers', CHUNK) or {}) do
    nodes.notify(name, 'moved')
  end
end
