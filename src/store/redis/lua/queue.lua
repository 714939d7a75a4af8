-- Slots, and which queued job is given the next one, on which node and server.
--
-- Invariants:
-- - a job waits only while its route is paused, its upstream's rate holds it back, or no living node has its
--   route, room for it and a server that it finds up;
-- - of the jobs that some node has room for, the one with the lowest turn goes first;
-- - a slot is only granted here. Its node starts the job in a step of its own, so a job that was
--   meant for a dead node is known never to have been sent.

local RECENT_DURATIONS = 15
-- The only server of an upstream that is given as a URL. Its calls are counted as the upstream's.
local ONLY_SERVER = '0'
local others
local unreachable, grants = {}, 0

-- The calls under way, by route, upstream and server. With `concurrency_scope = "node"` each node has its own.
local running = lazy(function(name)
  return counters(nodes.named[name].counts_alone and 'running:' .. name or 'running')
end)
local of_route, of_upstream, of_server = prefixed('route '), prefixed('upstream '), prefixed('server ')
local paused, slots_of = prefixed('paused '), prefixed('slots:')

local function count_slot(name, route, upstream, server, change)
  local counts = running[name]
  add_to(counts, of_route[route], change)
  add_to(counts, of_upstream[upstream], change)
  if server ~= ONLY_SERVER then
    add_to(counts, of_server[server], change)
  end
end

local function is_paused(rules)
  return totals[paused[rules.name]]
end

function queue.paused()
  local names = {}
  for field in pairs(totals) do
    names[#names + 1] = field:match('^paused (.*)')
  end
  return names
end

function writes.PAUSE(name, is_on)
  totals[paused[name]] = is_on == '1' and 1 or nil
  queue.has_moved = true
  nodes.notify_all('paused')
end

-- The least busy server that has room. It is one that the node finds down only if all are.
local function choose_server(name, rules, upstream)
  local servers = rules.up[1] and rules.up or rules.down
  if servers[1] == ONLY_SERVER then
    return ONLY_SERVER
  end
  local first = totals['starts ' .. upstream] or 0
  local counts, least, chosen = running[name], rules.server_cap, nil
  for index = first, first + #servers - 1 do
    local server = servers[index % #servers + 1]
    local count = counts[of_server[server]] or 0
    if count < least then
      chosen, least = server, count
    end
  end
  return chosen
end

-- Whether the upstream is at its cap, or every server is at its own.
local function is_crowded(name, rules, upstream)
  return (running[name][of_upstream[upstream]] or 0) >= nodes.named[name].concurrency
    or not choose_server(name, rules, upstream)
end

local function has_slot(name, rules, route, upstream)
  return (running[name][of_route[route]] or 0) < rules.cap and not is_crowded(name, rules, upstream)
end

-- In microseconds.
local function earliest_start(rules, upstream)
  local last = rules.interval > 0 and totals['last start ' .. upstream]
  return last and last + rules.interval or 0
end

-- True if the node has room; false if no node can have; nil if another might.
local function has_room(name, route, upstream, may_be_down)
  local rules = not unreachable[name] and nodes.takes_work(name) and nodes.rules[name][route]
  if not rules or not (rules.up[1] or may_be_down) then
    return nil
  elseif is_paused(rules) then
    return false
  elseif has_slot(name, rules, route, upstream) then
    local earliest = rules.interval > 0 and math.ceil(earliest_start(rules, upstream) / 1000) or 0
    if now < earliest then
      tend_by(earliest)
    end
    return now >= earliest
  elseif not nodes.named[name].counts_alone and not rules.down[1] then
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
  local rules = nodes.rules[me][route]
  if rules and rules.interval > 0 then
    -- A job whose time has come under the rate goes before this one, even if no node has tended yet.
    queue.has_moved = true
    queue.dispatch()
  end
  local is_next = not waiting.routes()[route]
  if totals.check_through then
    is_next = is_keyed == '0' and (is_next or may_overtake == '1')
  end
  return is_next and has_room(me, route, upstream, true)
end

function reads.FULL(route, upstream, max_queue)
  local length = waiting.length(route)
  return length >= tonumber(max_queue) and (length > 0 or not find_node(route, upstream))
end

-- Other routes are in the way only while the upstream itself has no room.
function reads.AHEAD(route, upstream, arrival, job)
  local rules, position, ahead = nodes.rules[me][route], waiting.position(route, arrival, job), 0
  local is_contended = rules and (is_crowded(me, rules, upstream) or not rules.up[1] or rules.interval > 0)
  for other, its_upstream in pairs(waiting.routes()) do
    local rival = is_contended and its_upstream == upstream and nodes.rules[me][other]
    if other == route or (rival and not is_paused(rival)) then
      ahead = ahead + waiting.ahead(other, position)
    end
  end
  return ahead
end

local function is_up_somewhere(route)
  for _, name in ipairs(nodes.living()) do
    local rules = nodes.takes_work(name) and nodes.rules[name][route]
    if rules and rules.up[1] then
      return true
    end
  end
end

function reads.REASON(route, upstream)
  local rules = nodes.rules[me][route]
  if not rules then
    return 'concurrency'
  elseif is_paused(rules) then
    return 'paused'
  elseif not rules.up[1] and not is_up_somewhere(route) then
    return 'upstream_down'
  end
  return rules.interval > 0 and has_slot(me, rules, route, upstream) and 'rate' or 'concurrency'
end

function reads.BLOCKING(route, upstream, most)
  local rules, counts, jobs = nodes.rules[me][route], running[me], {}
  local on_route = counts[of_route[route]] or 0
  local is_full = rules and on_route >= rules.cap
  if not rules or (is_full and on_route or counts[of_upstream[upstream]] or 0) > tonumber(most) then
    return ''
  end
  for _, name in ipairs(nodes.named[me].counts_alone and { me } or nodes.living()) do
    for _, slot in ipairs(call('HVALS', prefix .. slots_of[name])) do
      local job, its_route, its_upstream = slot:match('(%d+) (%x+) (%x+)')
      if its_route == route or (its_upstream == upstream and not is_full) then
        jobs[#jobs + 1] = job
      end
    end
  end
  return table.concat(jobs, ' ')
end

function reads.LOAD(route)
  return waiting.length(route) .. ' ' .. (running[me][of_route[route]] or 0)
end

function queue.report_server(attempt, server)
  if server ~= ONLY_SERVER then
    reply.servers[#reply.servers + 1] = { tonumber(attempt), server }
  end
end

local function take(name, attempt, job, route, upstream, server)
  buffer.hashes[slots_of[name]][attempt] = job .. ' ' .. route .. ' ' .. upstream .. ' ' .. server
  count_slot(name, route, upstream, server, 1)
  if server ~= ONLY_SERVER then
    add_to(totals, 'starts ' .. upstream, 1)
  end
  local rules = nodes.rules[name][route]
  if rules and rules.interval > 0 then
    totals['last start ' .. upstream] = math.max(earliest_start(rules, upstream), now * 1000 - rules.slack)
    totals['last attempt ' .. upstream] = tonumber(attempt)
  end
  if name == me then
    queue.report_server(attempt, server)
  end
end

function writes.TAKE(attempt, job, route, upstream)
  local rules = nodes.rules[me][route]
  take(me, attempt, job, route, upstream, rules and choose_server(me, rules, upstream) or ONLY_SERVER)
end

function reads.HAS_SLOT(name, attempt)
  return buffer.field(slots_of[name], attempt) ~= false
end

-- For a call that is put back after a loss of data, which may have spared its slot.
function writes.TAKE_AGAIN(attempt, ...)
  if not reads.HAS_SLOT(me, attempt) then
    writes.TAKE(attempt, ...)
  end
end

function writes.REFUND(attempt)
  local upstream = (buffer.field(slots_of[me], attempt) or ''):match(' %x+ (%x+)')
  if upstream then
    add_to(totals, 'starts ' .. upstream, -1)
    if totals['last attempt ' .. upstream] == tonumber(attempt) then
      totals['last start ' .. upstream] = nil
    end
  end
end

-- Many slots differ only in their job, and a pattern is slow to match.
local slot_parts = lazy(function(rest)
  return { rest:match('(%x+) (%x+) (%x+)') }
end)

function writes.FREE(name, attempt)
  local slot = buffer.field(slots_of[name], attempt)
  if slot then
    local route, upstream, server = unpack(slot_parts[slot:sub(slot:find(' ', 1, true) + 1)])
    buffer.hashes[slots_of[name]][attempt] = false
    count_slot(name, route, upstream, server, -1)
    queue.has_moved = true
  end
end

function writes.TOOK(route, duration)
  local recent = { duration }
  for earlier in (call('HGET', prefix .. 'durations', route) or ''):gmatch('%d+') do
    recent[#recent + 1] = #recent < RECENT_DURATIONS and earlier or nil
  end
  call('HSET', prefix .. 'durations', route, table.concat(recent, ' '))
end

local function next_in_line()
  local first
  for route, upstream in pairs(waiting.routes()) do
    local name = find_node(route, upstream)
    if name then
      local job, turn = waiting.first(route)
      if not job then
        writes.DEQUEUE(route, '')
      elseif not first or turn < first.turn then
        first = { job = job, turn = turn, route = route, upstream = upstream, node = name }
      end
    end
  end
  return first
end

local function grant(it)
  -- Its client may still be waiting on the node that admitted it, and can be streamed to only there.
  local home = call('HGET', prefix .. 'job:' .. it.job, 'home')
  local name = home and has_room(home, it.route, it.upstream) and home or it.node
  local attempt = text(records.reserve('tickets', 1))
  local server = choose_server(name, nodes.rules[name][it.route], it.upstream)
  if name == me then
    reply.grants[#reply.grants + 1] = { tonumber(attempt), tonumber(it.job) }
    records.want(it.job)
  elseif not nodes.notify(name, 'granted ' .. attempt .. ' ' .. it.job .. ' ' .. server) then
    unreachable[name] = true
    return
  end
  take(name, attempt, it.job, it.route, it.upstream, server)
  writes.DEQUEUE(it.route, it.job, attempt)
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
