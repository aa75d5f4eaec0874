-- Applies one process's report on one key, and decides its requests to reserve.
-- redis_store.py describes the protocol. key_usage.py has the same rules of admission, with their reasons.

local requests_key, tokens_key, reserved_key, receipt_key = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local spent_keys = {day = KEYS[5], month = KEYS[6]}
local report = cmsgpack.unpack(ARGV[1])

local DAY = 86400
local RECEIPT_SECONDS = 3600
local SPENT_SECONDS = 62 * DAY

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local function read(key, default)
  local packed = redis.call('GET', key)
  return packed and cmsgpack.unpack(packed) or default
end

-- A window is a list of {expires, amount}, oldest first.
local function read_window(key)
  local buckets, total = {}, 0
  for _, bucket in ipairs(read(key, {})) do
    if bucket[1] > now then
      buckets[#buckets + 1] = bucket
      total = total + bucket[2]
    end
  end
  return buckets, total
end

local function add_to_window(buckets, amount)
  local expires, last = now + report.window, buckets[#buckets]
  if last and last[1] >= math.floor(expires) then
    buckets[#buckets] = {math.max(last[1], expires), last[2] + amount}
  else
    buckets[#buckets + 1] = {expires, amount}
  end
end

local function write_window(key, buckets)
  redis.call('SET', key, cmsgpack.pack(buckets), 'EX', report.window + 1)
end

-- Ignore a report that names another day's keys, or that arrives after a later one.
local receipt = read(receipt_key, {number = 0, tokens = 0, usd = report.charged.usd})
if report.day ~= math.floor(now / DAY) or report.number <= receipt.number then
  return cmsgpack.pack({now = now, applied = false})
end

-- Ignore it too while a sum is not a number. The charge stays in the process's totals until that is fixed.
local spent = {}
for period, key in pairs(spent_keys) do
  local text = redis.pcall('GET', key) or '0'
  spent[period] = type(text) == 'string' and text:find('^[%d.eE+-]+$') and tonumber(text)
  if not spent[period] or math.abs(spent[period]) >= 1e308 then
    return cmsgpack.pack({now = now, applied = false, unreadable = key})
  end
end

-- The receipt says what this process has been charged, so charge the rest. If a failover lost the last
-- writes, it lost the receipt's too, and that money is charged again. Lost tokens are not, as they soon expire.
local new_tokens = report.used.tokens - math.max(receipt.tokens, report.charged.tokens)
local new_usd = report.used.usd - receipt.usd
receipt = {number = report.number, tokens = report.used.tokens, usd = report.used.usd}
redis.call('SET', receipt_key, cmsgpack.pack(receipt), 'EX', RECEIPT_SECONDS)

local requests, request_total = read_window(requests_key)
local tokens, token_total = read_window(tokens_key)
if new_tokens > 0 then
  add_to_window(tokens, new_tokens)
  write_window(tokens_key, tokens)
  token_total = token_total + new_tokens
end
if new_usd > 0 then
  for period, key in pairs(spent_keys) do
    spent[period] = tonumber(redis.call('INCRBYFLOAT', key, string.format('%.17g', new_usd)))
    redis.call('EXPIRE', key, SPENT_SECONDS)
  end
end

local function add(sum, part)
  sum.requests, sum.tokens, sum.usd = sum.requests + part.requests, sum.tokens + part.tokens, sum.usd + part.usd
end

-- Sum what all processes have reserved, and forget those that have stopped reporting.
local own, reserved = report.reserved, {requests = 0, tokens = 0, usd = 0}
add(reserved, own)
local fields = redis.call('HGETALL', reserved_key)
for i = 1, #fields, 2 do
  local process, theirs = fields[i], cmsgpack.unpack(fields[i + 1])
  if theirs.expires <= now then
    redis.call('HDEL', reserved_key, process)
  elseif process ~= report.process then
    add(reserved, theirs)
  end
end

local state = cmsgpack.pack({
  now = now, applied = true, requests = requests, tokens = tokens, reserved = reserved, spent = spent,
})

local function remove_request(admitted_at)
  local expires = admitted_at + report.window
  for _, bucket in ipairs(expires > now and requests or {}) do
    if bucket[1] >= expires then
      if bucket[2] > 0 then
        bucket[2], request_total = bucket[2] - 1, request_total - 1
      end
      return
    end
  end
end

for _, pair in ipairs(report.requests) do
  local request, limits = pair[1], pair[2]
  local grant, fits = {requests = request.requests, tokens = 0, usd = 0}, true
  if request.requests > 0 then
    fits = (not limits.requests_per_minute or request_total < limits.requests_per_minute)
      and (not limits.concurrent or reserved.requests < limits.concurrent)
  end
  if request.min_tokens > 0 then
    local left = limits.tokens_per_minute - token_total - reserved.tokens
    fits = fits and request.min_tokens <= left
    grant.tokens = math.min(request.max_tokens, left)
  end
  if request.min_usd > 0 then
    local left = limits.usd - spent[limits.per] - reserved.usd
    fits = fits and request.min_usd <= left
    grant.usd = math.min(request.max_usd, left)
  end
  if fits then
    if request.requests > 0 and limits.requests_per_minute then
      add_to_window(requests, 1)
      request_total = request_total + 1
    end
    add(reserved, grant)
    add(own, grant)
  else
    remove_request(request.admitted_at)
  end
end
if #report.requests > 0 and #requests > 0 then
  write_window(requests_key, requests)
end

if own.requests > 0 then
  own.expires = now + report.ttl
  redis.call('HSET', reserved_key, report.process, cmsgpack.pack(own))
  redis.call('EXPIRE', reserved_key, report.ttl)
else
  redis.call('HDEL', reserved_key, report.process)
end
return state
