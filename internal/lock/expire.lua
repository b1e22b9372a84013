-- Renews a lock, or releases it with a TTL of 0, only if the owner holds it. KEYS: the lock. ARGV: the owner, the
-- TTL in milliseconds. Returns 1 if the owner held the lock.
if redis.call('GET', KEYS[1]) == ARGV[1] then
  return redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return 0
