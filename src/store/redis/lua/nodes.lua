-- The nodes, and what each can run.

local caps = {}

-- Empty for a node that Redis does not know.
function nodes.get(name)
  return counters('node:' .. name)
end

function nodes.takes_work(name)
  local node = nodes.get(name)
  return node.lease_ends and not node.has_lapsed and not node.is_paused and (name == me or now < node.lease_ends)
end

function nodes.living()
  return call('ZRANGEBYSCORE', prefix .. 'leases', text(now), '+inf')
end

-- One lease covers all that a node runs.
function nodes.renew()
  local node = nodes.get(me)
  node.lease_ends = now + node.lease
  call('ZADD', prefix .. 'leases', text(node.lease_ends), me)
end

-- A node's cap on a route's calls, if it has that route.
function nodes.cap(name, route)
  local known = name .. ' ' .. route
  if caps[known] == nil then
    caps[known] = tonumber(call('HGET', prefix .. 'routes:' .. name, route)) or false
  end
  return caps[known]
end

-- Has the next rounds of tending look at every deadline that goes by a route's settings.
function nodes.review_deadlines()
  call('ZUNIONSTORE', prefix .. 'deadlines', 1, prefix .. 'deadlines', 'WEIGHTS', 0)
  tend_by(now)
end

function nodes.configure(settings)
  nodes.get(me).concurrency = settings.concurrency
  call('DEL', prefix .. 'routes:' .. me)
  for route, cap in pairs(settings.caps) do
    call('HSET', prefix .. 'routes:' .. me, route, cap)
  end
  if totals.settings ~= settings.digest then
    totals.settings = settings.digest
    nodes.review_deadlines()
  end
  queue.has_moved = true
end

-- Returns whether the node is listening. One that is not looks at everything again when it is back.
function nodes.notify(name, message)
  return call('PUBLISH', prefix .. 'node:' .. name, message) > 0
end

function nodes.has_peers()
  for _, name in ipairs(nodes.living()) do
    if name ~= me and nodes.takes_work(name) then
      return true
    end
  end
  return false
end
