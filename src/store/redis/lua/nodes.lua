-- The nodes, and what each can run.

local routes = {}

-- Empty for a node that Redis does not know.
function nodes.get(name)
  return counters('node:' .. name)
end

function nodes.takes_work(name)
  local node = nodes.get(name)
  return node.lease_ends and not node.has_lapsed and not node.takes_no_work
    and (name == me or now < node.lease_ends)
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

-- A node's settings for a route, if it has that route: `RouteSettings` in script.rs.
function nodes.rules(name, route)
  local known = name .. ' ' .. route
  if routes[known] == nil then
    local packed = call('HGET', prefix .. 'routes:' .. name, route)
    routes[known] = packed and cmsgpack.unpack(packed)
  end
  return routes[known]
end

-- Has the next rounds of tending look at every deadline that goes by a route's settings.
function nodes.review_deadlines()
  call('ZUNIONSTORE', prefix .. 'deadlines', 1, prefix .. 'deadlines', 'WEIGHTS', 0)
  tend_by(now)
end

function nodes.configure(settings)
  nodes.get(me).concurrency = settings.concurrency
  call('DEL', prefix .. 'routes:' .. me)
  for route, rules in pairs(settings.routes) do
    call('HSET', prefix .. 'routes:' .. me, route, cmsgpack.pack(rules))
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

-- Has every node that is listening tend at once.
function nodes.notify_all(message)
  for _, channel in ipairs(redis.pcall('PUBSUB', 'CHANNELS', prefix .. 'node:*')) do
    call('PUBLISH', channel, message)
  end
end

function nodes.has_peers()
  for _, name in ipairs(nodes.living()) do
    if name ~= me and nodes.takes_work(name) then
      return true
    end
  end
  return false
end
