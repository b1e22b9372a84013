-- Charges a node's owed tokens to a token bucket, and leases the node up to `requested` tokens.
-- KEYS: the bucket; a missing one is full. ARGV: rate, burst, owed, requested, the lease's id, and the
-- minimum, below which nothing is granted.
-- Returns the tokens granted and the microseconds until the bucket has the minimum.
local rate, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local owed, requested, id = tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]
local minimum = tonumber(ARGV[6])
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

local state = redis.call('HMGET', KEYS[1], 'tokens', 'at', 'lease', 'granted')
local tokens = burst
if state[1] then
  tokens = math.min(burst, state[1] + math.max(0, now - state[2]) * rate / 1e6)
end

-- The client retries a call whose reply was lost. If another node leased in between, the retry is charged again,
-- which costs the subject one lease.
local granted = tonumber(state[4])
if state[3] ~= id then
  tokens = math.max(-burst, math.min(burst, tokens - owed))
  granted = tokens >= minimum and math.min(requested, math.floor(tokens)) or 0
  tokens = tokens - granted
  redis.call('HSET', KEYS[1], 'tokens', tokens, 'at', now, 'lease', id, 'granted', granted)
  redis.call('PEXPIRE', KEYS[1], math.ceil((burst - tokens) / rate * 1000))
end
return {granted, math.ceil(math.max(0, minimum - tokens) / rate * 1e6)}
