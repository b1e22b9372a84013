-- The usual Redis-only claim: check for a duplicate, decrement the share count, record the claim. Nothing is durable.
local previous_amount = redis.call('HGET', KEYS[2], ARGV[1])
if previous_amount then
  return tonumber(previous_amount)
end
if redis.call('DECR', KEYS[1]) < 0 then
  return -1
end
redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
return tonumber(ARGV[2])
