-- Acquires a lock. KEYS: the lock. ARGV: the owner, the TTL in milliseconds. Returns 1 if the owner holds the
-- lock. The second condition lets a call that is retried after a lost reply recognize its own lock.
if redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) or redis.call('GET', KEYS[1]) == ARGV[1] then
  return 1
end
return 0
