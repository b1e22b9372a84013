-- Issues tickets for one packet, never more than it has shares left.
-- KEYS: the shard's cursor, the packet, its claims, its tickets (user by time of expiry).
-- ARGV: the minimum cursor position, a share count, a ticket's lifetime and the ticket set's TTL in
-- milliseconds, then the users.
--
-- With a minimum position of 0 the read model is not used: the caller has read the log, and the
-- share count is the shares left. Otherwise it is the packet's total, or 0 to issue no tickets.
--
-- Returns an empty array if the read model is missing or behind. Otherwise returns the counters and a status
-- code for each user: c has claimed, g may claim, w must wait. A retry returns the same tickets.
local first_user = 5
local free, text, claims = tonumber(ARGV[2]), '', {}
if ARGV[1] ~= '0' then
  local position = tonumber(string.match(redis.call('GET', KEYS[1]) or '', '^(%d+):'))
  text = redis.call('HGET', KEYS[2], 'stock')
  if not text or not position or position < tonumber(ARGV[1]) then
    return {}
  end
  local counters = cjson.decode(text)
  if redis.call('HLEN', KEYS[3]) ~= (counters.draws or 0) then
    return {} -- the claims were evicted
  end
  free = counters.closed and 0 or free - (counters.claimed_count or 0)
  claims = redis.call('HMGET', KEYS[3], unpack(ARGV, first_user))
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local expiry = string.format('%.0f', now + ARGV[3])
local tickets = {}
if free > 0 then
  -- Expired tickets stay in the set, so that a user gets only one.
  free = free - redis.call('ZCOUNT', KEYS[4], string.format('(%.0f', now), '+inf')
  tickets = redis.call('ZMSCORE', KEYS[4], unpack(ARGV, first_user))
end

local statuses, issued, new = {}, {}, {}
for i = 1, #ARGV - first_user + 1 do
  local user = ARGV[first_user + i - 1]
  if claims[i] then
    statuses[i] = 'c'
  elseif issued[user] or tickets[i] and tonumber(tickets[i]) > now then
    statuses[i] = 'g'
  elseif free <= 0 then
    statuses[i] = 'w'
  elseif tickets[i] then
    statuses[i] = 'g' -- the user's ticket has expired: a share is free, but is not held for this user
  else
    statuses[i], issued[user], free = 'g', true, free - 1
    new[#new + 1] = expiry
    new[#new + 1] = user
  end
end
if #new > 0 then
  redis.call('ZADD', KEYS[4], unpack(new))
  -- Nodes may use different ticket TTLs, and the key must outlive the longest.
  if redis.call('PTTL', KEYS[4]) < tonumber(ARGV[4]) then
    redis.call('PEXPIRE', KEYS[4], ARGV[4])
  end
end
return {text, table.concat(statuses)}
