-- For wrk: send the requests in the given files in turn, and end with one line of figures.
local requests, turn = {}, 0

function init(paths)
  for i, path in ipairs(paths) do
    local file = io.open(path, "rb")
    requests[i] = file:read("*a")
    file:close()
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local e = summary.errors
  local failures = e.status + e.connect + e.read + e.write + e.timeout
  print(summary.requests, failures, summary.duration, latency:percentile(50), latency:percentile(99))
end
