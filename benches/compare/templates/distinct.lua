-- Asks for a different URL each time. Arguments: the method with the target's prefix, and all that
-- follows the request line.

local before, after
local sent = 0

function init(args)
  before = args[1]
  after = " HTTP/1.1\r\n" .. args[2]
end

-- Not wrk.format, which is several times dearer, on the core that the origin needs too.
function request()
  sent = sent + 1
  return before .. sent .. after
end

function done(summary, latency)
  local e = summary.errors
  local errors = e.connect + e.read + e.write + e.status + e.timeout
  print(string.format("figures [%d, %d, %d, %d]",
    summary.requests, summary.bytes, errors, latency:percentile(99)))
end
