-- Apply a transaction, unless what it read has changed. ARGV holds its plan, and then its records.
-- Returns whether it was applied, and the bytes that each budget has in use.

local plan = cjson.decode(ARGV[1])
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function delete(key)
  local charge = redis.call("HGET", "snoek:charges", key)
  if charge then
    local budget, size = string.match(charge, "(%a+) (%d+)")
    redis.call("HDEL", "snoek:charges", key)
    redis.call("HINCRBY", "snoek:used", budget, 0 - size)
    redis.call("ZREM", "snoek:deadlines", key)
    redis.call("UNLINK", key)
  end
end

local function unchanged()
  for key, revision in pairs(plan.revisions) do
    if (redis.call("HGET", key, "revision") or "") ~= revision then return false end
  end
  for _, bound in ipairs(plan.bounds) do
    local used = tonumber(redis.call("HGET", "snoek:used", bound.budget) or 0)
    if (used <= bound.most) ~= bound.holds then return false end
  end
  return true
end

local function apply()
  for _, key in ipairs(plan.deletes) do delete(key) end
  for index, put in ipairs(plan.puts) do
    delete(put.key)
    redis.call("HSET", put.key, "revision", plan.revision, "record", ARGV[index + 1])
    redis.call("HSET", "snoek:charges", put.key, string.format("%s %d", put.budget, put.size))
    redis.call("HINCRBY", "snoek:used", put.budget, put.size)
    if put.lasts > 0 then
      redis.call("PEXPIREAT", put.key, now + put.lasts)
      redis.call("ZADD", "snoek:deadlines", now + put.lasts, put.key)
    end
  end

  -- A duty is read as it is added, so it is pending, and idle from now until it is renewed.
  for _, duty in ipairs(plan.begun) do
    if redis.call("EXISTS", "snoek:duties") == 0 then
      redis.call("XGROUP", "CREATE", "snoek:duties", "replicas", "$", "MKSTREAM")
    end
    local id = redis.call("XADD", "snoek:duties", "*", "duty", duty)
    redis.call("XREADGROUP", "GROUP", "replicas", "any", "STREAMS", "snoek:duties", ">")
    redis.call("HSET", "snoek:duty-ids", duty, id)
  end
  for _, duty in ipairs(plan.ended) do
    local id = redis.call("HGET", "snoek:duty-ids", duty)
    if id then
      redis.call("HDEL", "snoek:duty-ids", duty)
      redis.call("XACK", "snoek:duties", "replicas", id)
      redis.call("XDEL", "snoek:duties", id)
    end
  end

  if #plan.news > 0 then
    redis.call("PUBLISH", plan.channel, cjson.encode({plan.replica, plan.news}))
  end
end

-- Records expire by themselves, and here stop counting.
local expired = redis.call("ZRANGE", "snoek:deadlines", 0, now - 1, "BYSCORE", "LIMIT", 0, 1000)
for _, key in ipairs(expired) do delete(key) end

local applied = unchanged()
if applied then apply() end
return {applied and 1 or 0, redis.call("HGETALL", "snoek:used")}
