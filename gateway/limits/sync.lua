-- One gateway process reports on one key, and asks for more. ledger.py has the same rules and their reasons.
-- A report states totals rather than changes, so it is safe to repeat, and it mends any that was lost.
-- Returns the state that the asks were decided on, from which the caller works out the answers.

local requests_key, tokens_key, held_key, receipt_key = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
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

local function add_to_window(key, buckets, amount)
  local expires, last = now + report.window, buckets[#buckets]
  if last and last[1] >= math.floor(expires) then
    buckets[#buckets] = {math.max(last[1], expires), last[2] + amount}
  else
    buckets[#buckets + 1] = {expires, amount}
  end
  redis.call('SET', key, cmsgpack.pack(buckets), 'EX', report.window + 1)
end

-- Nothing is done for a report that names another day's keys, or that was delayed and overtaken.
local receipt = read(receipt_key, {number = 0, tokens = 0, usd = report.charged.usd})
if report.day ~= math.floor(now / DAY) or report.number <= receipt.number then
  return cmsgpack.pack({now = now, applied = false})
end

-- Nor while an operator has set a sum to something else. The charge then waits in the caller's totals.
local spent = {}
for period, key in pairs(spent_keys) do
  local text = redis.pcall('GET', key) or '0'
  spent[period] = type(text) == 'string' and text:find('^[%d.eE+-]+$') and tonumber(text)
  if not spent[period] or math.abs(spent[period]) >= 1e308 then
    return cmsgpack.pack({now = now, applied = false, unreadable = key})
  end
end

-- Charge what the receipt does not show, or without one what was never confirmed. If a failover has lost the
-- last writes, the receipt went back with them, so the money is charged again. Old tokens no longer matter.
local new_tokens = report.used.tokens - math.max(receipt.tokens, report.charged.tokens)
local new_usd = report.used.usd - receipt.usd
receipt = {number = report.number, tokens = report.used.tokens, usd = report.used.usd}
redis.call('SET', receipt_key, cmsgpack.pack(receipt), 'EX', RECEIPT_SECONDS)

local requests, request_total = read_window(requests_key)
local tokens, token_total = read_window(tokens_key)
if new_tokens > 0 then
  add_to_window(tokens_key, tokens, new_tokens)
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

-- Sum what all processes hold, and forget those that have stopped reporting.
local own, held = report.held, {requests = 0, tokens = 0, usd = 0}
add(held, own)
local fields = redis.call('HGETALL', held_key)
for i = 1, #fields, 2 do
  local process, theirs = fields[i], cmsgpack.unpack(fields[i + 1])
  if theirs.expires <= now then
    redis.call('HDEL', held_key, process)
  elseif process ~= report.process then
    add(held, theirs)
  end
end

local state = cmsgpack.pack({
  now = now, applied = true, requests = requests, tokens = tokens, held = held, spent = spent,
})

local admitted = 0
for _, ask in ipairs(report.asks) do
  local claim, grant, fits = ask.claim, {requests = ask.claim.requests, tokens = 0, usd = 0}, true
  if claim.requests > 0 then
    fits = (not ask.requests_per_minute or request_total + admitted < ask.requests_per_minute)
      and (not ask.concurrent or held.requests < ask.concurrent)
  end
  if claim.least_tokens > 0 then
    local left = ask.tokens_per_minute - token_total - held.tokens
    fits = fits and claim.least_tokens <= left
    grant.tokens = math.min(claim.most_tokens, left)
  end
  if claim.least_usd > 0 then
    local left = ask.budget - spent[ask.per] - held.usd
    fits = fits and claim.least_usd <= left
    grant.usd = math.min(claim.most_usd, left)
  end
  if fits then
    admitted = admitted + (ask.requests_per_minute and claim.requests or 0)
    add(held, grant)
    add(own, grant)
  end
end
if admitted > 0 then
  add_to_window(requests_key, requests, admitted)
end

if own.requests > 0 then
  own.expires = now + report.lease
  redis.call('HSET', held_key, report.process, cmsgpack.pack(own))
  redis.call('EXPIRE', held_key, report.lease)
else
  redis.call('HDEL', held_key, report.process)
end
return state
