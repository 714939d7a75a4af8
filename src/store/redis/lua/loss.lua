-- After a restart or a failover, Redis may lack its latest data, and show a job as queued that a node
-- has since sent. Only the nodes know. So no slot is granted until every node has reported. If one
-- never does, the jobs that it could have sent are in doubt for good.

local MOST_LOST_NUMBERS = 1e9

function reads.DOUBT(number)
  if tonumber(number) <= (totals.doubt_through or 0) then
    return 'unresolvable'
  end
  return tonumber(number) <= (totals.check_through or 0) and 'unresolved'
end

local function doubt_all()
  if totals.doubt_through ~= totals.check_through then
    totals.doubt_through = totals.check_through
    nodes.review_deadlines()
  end
end

local function has_reported(node)
  return node.reported == totals.last_check
end

-- Whether a node that comes from another server has heard of a later node than this server has.
function loss.has_forgotten_a_node(joining)
  local is_from_another = not joining.server or joining.last_server ~= joining.server
  return is_from_another and joining.last_join > (totals.check_last_join or totals.last_join or 0)
end

-- Begins the check, as a node joins. `is_certain` if data is known to be missing.
function loss.begin(joining, is_certain, is_new_server, applied)
  if is_new_server or not totals.check_through then
    totals.check_through, totals.check_last_join = totals.jobs, totals.last_join or 0
    -- It only names the check. Two servers' clocks may differ, so a report's time would prove nothing.
    totals.last_check = math.max(now, (totals.last_check or 0) + 1)
  end
  totals.check_ends = totals.check_ends or now
  if is_certain then
    -- Nodes that Redis has forgotten need time to report too.
    totals.check_ends = now + math.floor(joining.lease / 2)
  end
  if is_certain or not joining.is_durable then
    -- No earlier job or ticket can have a number this high. A busy store's job numbers outrun the clock.
    totals.jobs = math.max(totals.jobs, header.last_job, now * 10) + MOST_LOST_NUMBERS
    totals.tickets = math.max(totals.tickets, now * 1000)
    totals.check_may_have_lost = 1
    records.outdate_all()
  end
  -- With only a snapshot or a replica's copy, and no node left, nobody need have seen what was lost.
  local is_unwitnessed = not is_certain and not joining.has_own_log and call('ZCARD', prefix .. 'leases') == 0
  -- A node that Redis has forgotten may have come and gone, or this one may not remember enough.
  local is_incomplete = (applied < header.heard and joining.forgotten_through > applied)
    or joining.last_join > totals.check_last_join
  if is_unwitnessed or is_incomplete then
    doubt_all()
  end
end

function loss.note_absent(node)
  if totals.check_may_have_lost and not has_reported(node) then
    doubt_all()
  end
end

-- Ends the check once every node has reported or lapsed.
function loss.review()
  if not totals.check_through then
    return
  elseif now < totals.check_ends then
    return tend_by(totals.check_ends)
  end
  for _, name in ipairs(call('ZRANGE', prefix .. 'leases', 0, -1)) do
    if not has_reported(nodes.named[name]) then
      return
    end
  end
  for field in pairs(totals) do
    if field:find('^check_') then
      totals[field] = nil
    end
  end
end
