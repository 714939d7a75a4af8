-- Each route's queued jobs, in the order in which they start.
--
-- Each job that may start next has a turn in `waiting:ROUTE`, and the lowest turn goes first. A job with no
-- tenant has its arrival as its turn. Of a tenant's jobs only the oldest has one. When that job starts, the
-- next gets a turn after all that there are. So tenants go round.

local backlog

local function turns_key(route)
  return prefix .. 'waiting:' .. route
end

local function tenant_key(route, tenant)
  return prefix .. 'tenant:' .. route .. ':' .. tenant
end

-- The counts in `totals` spare a route with no tenants every command about them.
local function tenant_of(route, job)
  return totals['of tenants ' .. route] and call('HGET', prefix .. 'tenants:' .. route, job)
end

local function oldest_of(key)
  local oldest = call('ZRANGE', key, 0, 0, 'WITHSCORES')
  return oldest[1], tonumber(oldest[2])
end

-- The upstream of each route that has jobs waiting.
function waiting.routes()
  if not backlog then
    local list = call('HGETALL', prefix .. 'backlog')
    backlog = {}
    for index = 1, #list, 2 do
      backlog[list[index]] = list[index + 1]
    end
  end
  return backlog
end

function waiting.length(route)
  return waiting.routes()[route] and call('ZCARD', turns_key(route)) + (totals['behind ' .. route] or 0) or 0
end

-- The job that is next, and its turn.
function waiting.first(route)
  return oldest_of(turns_key(route))
end

function reads.HAS_QUEUED(route, tenant, count)
  return call('ZCARD', tenant_key(route, tenant)) >= tonumber(count)
end

local function add_for_tenant(route, arrival, job, tenant)
  if call('HSETNX', prefix .. 'tenants:' .. route, job, tenant) == 0 then
    return
  end
  local oldest, its_arrival = oldest_of(tenant_key(route, tenant))
  call('ZADD', tenant_key(route, tenant), arrival, job)
  add_to(totals, 'of tenants ' .. route, 1)
  add_to(totals, 'behind ' .. route, oldest and 1 or 0)
  if not oldest then
    call('ZADD', turns_key(route), arrival, job)
  elseif tonumber(arrival) < its_arrival then
    -- A job that comes back to the queue goes before its tenant's later ones.
    local turn = tonumber(call('ZSCORE', turns_key(route), oldest))
    call('ZREM', turns_key(route), oldest)
    call('ZADD', turns_key(route), text(math.min(turn, tonumber(arrival))), job)
  end
end

function writes.ENQUEUE(route, upstream, arrival, job, tenant)
  if tenant then
    add_for_tenant(route, arrival, job, tenant)
  else
    call('ZADD', turns_key(route), arrival, job)
  end
  if not waiting.routes()[route] then
    backlog[route] = upstream
    call('HSET', prefix .. 'backlog', route, upstream)
  end
  queue.has_moved = true
end

local function remove_for_tenant(route, job, tenant, next_turn)
  call('HDEL', prefix .. 'tenants:' .. route, job)
  call('ZREM', tenant_key(route, tenant), job)
  local turn, oldest = call('ZSCORE', turns_key(route), job), oldest_of(tenant_key(route, tenant))
  add_to(totals, 'of tenants ' .. route, -1)
  add_to(totals, 'behind ' .. route, oldest and -1 or 0)
  if turn and oldest then
    call('ZADD', turns_key(route), next_turn or turn, oldest)
  end
  queue.has_shortened = true
end

-- `next_turn` is given if the job has used its turn. Otherwise its tenant keeps that.
function writes.DEQUEUE(route, job, next_turn)
  local tenant = tenant_of(route, job)
  if tenant then
    remove_for_tenant(route, job, tenant, next_turn)
  end
  queue.has_shortened = call('ZREM', turns_key(route), job) == 1 or queue.has_shortened
  if waiting.routes()[route] and call('EXISTS', turns_key(route)) == 0 then
    backlog[route] = nil
    call('HDEL', prefix .. 'backlog', route)
  end
end

-- A job's turn or that of its tenant's oldest, how many of its tenant's jobs are before it, and how many are not.
function waiting.position(route, arrival, job)
  local tenant = tenant_of(route, job)
  if not tenant then
    return { route = route, turn = arrival, index = 0, rest = 0 }
  end
  local key = tenant_key(route, tenant)
  local index, turn = call('ZRANK', key, job), call('ZSCORE', turns_key(route), (oldest_of(key)))
  return { route = route, turn = turn, index = index, rest = call('ZCARD', key) - index }
end

-- The most of a route's jobs that can start before the one at `position`, if no more arrive.
function waiting.ahead(route, position)
  local before = call('ZCOUNT', turns_key(route), '-inf', '(' .. position.turn)
  if position.index == 0 then
    return before
  end
  local by_turns = before + position.index * call('ZCARD', turns_key(route))
  return math.min(by_turns, waiting.length(route) - (route == position.route and position.rest or 0))
end
