-- Applies one process's reports, and decides its requests to reserve.
-- redis_store.py describes the protocol. quota_usage.py has the same rules of admission, with their reasons.
-- KEYS are the marker, and then seven for each report.

local call = cmsgpack.unpack(ARGV[1])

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
  local expires, last = now + call.window, buckets[#buckets]
  if last and last[1] >= math.floor(expires) then
    buckets[#buckets] = {math.max(last[1], expires), last[2] + amount}
  else
    buckets[#buckets + 1] = {expires, amount}
  end
end

local function write_window(key, buckets)
  redis.call('SET', key, cmsgpack.pack(buckets), 'EX', call.window + 1)
end

local function add(sum, part)
  sum.requests, sum.tokens, sum.usd = sum.requests + part.requests, sum.tokens + part.tokens, sum.usd + part.usd
end

local function keys_of(index)
  local at = 1 + 7 * (index - 1)
  return {
    requests = KEYS[at + 1], tokens = KEYS[at + 2], reserved = KEYS[at + 3], receipt = KEYS[at + 4],
    spent = {day = KEYS[at + 5], week = KEYS[at + 6], month = KEYS[at + 7]},
  }
end

-- Returns the quota's usage over all processes, or only the name of an unreadable sum.
local function apply(report, keys, receipt)
  -- Ignore the report while a sum is not a number. The charge stays in the process's totals until that is fixed.
  local spent = {}
  for period, key in pairs(keys.spent) do
    local text = redis.pcall('GET', key) or '0'
    spent[period] = type(text) == 'string' and text:find('^[%d.eE+-]+$') and tonumber(text)
    if not spent[period] or math.abs(spent[period]) >= 1e308 then
      return {unreadable = key}
    end
  end

  -- The receipt says what this process has been charged, so charge the rest. If a failover lost the last
  -- writes, it lost the receipt's too, and that money is charged again. Lost tokens are not, as they soon expire.
  local new_tokens, new_usd = report.used.tokens - math.max(receipt.tokens, report.charged.tokens), 0
  if call.with_money then
    new_usd, receipt.usd = report.used.usd - (receipt.usd or report.charged.usd), report.used.usd
  end
  receipt.number, receipt.tokens = report.number, report.used.tokens
  redis.call('SET', keys.receipt, cmsgpack.pack(receipt), 'EX', RECEIPT_SECONDS)

  local usage = {spent = spent, reserved = {requests = 0, tokens = 0, usd = 0}}
  usage.requests, usage.request_total = read_window(keys.requests)
  usage.tokens, usage.token_total = read_window(keys.tokens)
  if new_tokens > 0 then
    add_to_window(usage.tokens, new_tokens)
    write_window(keys.tokens, usage.tokens)
    usage.token_total = usage.token_total + new_tokens
  end
  if new_usd > 0 then
    for period, key in pairs(keys.spent) do
      spent[period] = tonumber(redis.call('INCRBYFLOAT', key, string.format('%.17g', new_usd)))
      redis.call('EXPIRE', key, SPENT_SECONDS)
    end
  end

  -- Sum what all processes have reserved, and forget those that have stopped reporting.
  add(usage.reserved, report.reserved)
  local fields = redis.call('HGETALL', keys.reserved)
  for i = 1, #fields, 2 do
    local process, theirs = fields[i], cmsgpack.unpack(fields[i + 1])
    if theirs.expires <= now then
      redis.call('HDEL', keys.reserved, process)
    elseif process ~= report.process then
      add(usage.reserved, theirs)
    end
  end
  return usage
end

-- What could be reserved, or nil.
local function offer(usage, request, limits)
  local amount, fits = {requests = request.requests, tokens = 0, usd = 0}, true
  if request.requests > 0 then
    fits = (not limits.requests_per_minute or usage.request_total < limits.requests_per_minute)
      and (not limits.concurrent or usage.reserved.requests < limits.concurrent)
  end
  if request.min_tokens > 0 then
    local left = limits.tokens_per_minute - usage.token_total - usage.reserved.tokens
    fits = fits and request.min_tokens <= left
    amount.tokens = math.min(request.max_tokens, left)
  end
  if request.min_usd > 0 then
    local left = limits.usd - usage.spent[limits.per] - usage.reserved.usd
    fits = fits and request.min_usd <= left
    amount.usd = math.min(request.max_usd, left)
  end
  return fits and amount or nil
end

local function remove_request(usage, admitted_at)
  local expires = admitted_at + call.window
  for _, bucket in ipairs(expires > now and usage.requests or {}) do
    if bucket[1] >= expires then
      if bucket[2] > 0 then
        bucket[2], usage.request_total, usage.is_changed = bucket[2] - 1, usage.request_total - 1, true
      end
      return
    end
  end
end

-- A request gets all of its parts, or none.
local function decide(parts, usages)
  local amounts, fits = {}, true
  for i, part in ipairs(parts) do
    local index, request, limits = unpack(part)
    if usages[index].unreadable then
      return
    end
    amounts[i] = offer(usages[index], request, limits)
    fits = fits and amounts[i]
  end
  for i, part in ipairs(parts) do
    local index, request, limits = unpack(part)
    local usage = usages[index]
    if not fits then
      remove_request(usage, request.admitted_at)
    else
      if request.requests > 0 and limits.requests_per_minute then
        add_to_window(usage.requests, 1)
        usage.request_total, usage.is_changed = usage.request_total + 1, true
      end
      add(usage.reserved, amounts[i])
      add(call.reports[index].reserved, amounts[i])
    end
  end
end

local function save(report, keys, usage)
  if usage.is_changed then
    write_window(keys.requests, usage.requests)
  end
  if report.reserved.requests > 0 then
    report.reserved.expires = now + call.ttl
    redis.call('HSET', keys.reserved, report.process, cmsgpack.pack(report.reserved))
    redis.call('EXPIRE', keys.reserved, call.ttl)
  else
    redis.call('HDEL', keys.reserved, report.process)
  end
end

-- Ignore a call that names another day's keys, has missed a loss of data, or arrives after a later one.
if call.day ~= math.floor(now / DAY) then
  return cmsgpack.pack({now = now})
end
if call.expected_marker then
  local id, written = unpack(redis.call('HMGET', KEYS[1], 'id', call.writer))
  if not id then
    return cmsgpack.pack({now = now, has_lost_data = true})
  elseif id ~= call.expected_marker then
    return cmsgpack.pack({now = now, marker = id, written = tonumber(written or 0)})
  end
end
local keys, receipts, usages = {}, {}, {}
for i, report in ipairs(call.reports) do
  keys[i] = keys_of(i)
  receipts[i] = read(keys[i].receipt, {number = 0, tokens = 0})
  if report.number <= receipts[i].number then
    return cmsgpack.pack({now = now})
  end
end

for i, report in ipairs(call.reports) do
  usages[i] = apply(report, keys[i], receipts[i])
end
local reply = cmsgpack.pack({now = now, usages = usages})
for _, parts in ipairs(call.requests) do
  decide(parts, usages)
end
for i, report in ipairs(call.reports) do
  if not usages[i].unreadable then
    save(report, keys[i], usages[i])
  end
end
return reply
