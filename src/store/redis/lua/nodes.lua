-- The nodes, and what each can run.

-- Each is empty for a node that Redis does not know.
nodes.named = lazy(function(name)
  return counters('node:' .. name)
end)

-- By node and then by route: the node's settings for it, which are `RouteSettings` in script.rs, or else false.
nodes.rules = lazy(function(name)
  return lazy(function(route)
    local packed = call('HGET', prefix .. 'routes:' .. name, route)
    return packed and cmsgpack.unpack(packed)
  end)
end)

function nodes.takes_work(name)
  local node = nodes.named[name]
  return node.lease_ends and not node.has_lapsed and not node.takes_no_work
    and (name == me or now < node.lease_ends)
end

function nodes.living()
  return call('ZRANGEBYSCORE', prefix .. 'leases', text(now), '+inf')
end

-- One lease covers all that a node runs.
function nodes.renew()
  local node = nodes.named[me]
  node.lease_ends = now + node.lease
  call('ZADD', prefix .. 'leases', text(node.lease_ends), me)
end

-- Has the next rounds of tending look at every deadline that goes by a route's settings.
function nodes.review_deadlines()
  call('ZUNIONSTORE', prefix .. 'deadlines', 1, prefix .. 'deadlines', 'WEIGHTS', 0)
  tend_by(now)
end

function nodes.configure(settings)
  nodes.named[me].concurrency = settings.concurrency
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
  return call('SPUBLISH', prefix .. 'node:' .. name, message) > 0
end

-- Has every node that is listening tend at once.
function nodes.notify_all(message)
  for _, channel in ipairs(redis.pcall('PUBSUB', 'SHARDCHANNELS', prefix .. 'node:*')) do
    call('SPUBLISH', channel, message)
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
