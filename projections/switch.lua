-- Atomically switches the live generations. KEYS[1] is the hash of generations, and ARGV holds pairs of
-- model and generation. A generation never decreases, so a slow rebuild cannot undo a later one.
for i = 1, #ARGV, 2 do
  if tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or '0') < tonumber(ARGV[i + 1]) then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
  end
end
return 1
