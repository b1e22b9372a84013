-- Atomically applies one event batch of one shard to one read model and advances its cursor. KEYS[1] is the
-- cursor. ARGV[1] and ARGV[2] are its values before and after the batch. The writes follow, each as:
-- command, index into KEYS, number of arguments, arguments.
--
-- A failed script is not rolled back, so the cursor is written last and every write is idempotent.
local at = redis.call('GET', KEYS[1]) or ''
if at == ARGV[2] then
  return 1
elseif at ~= ARGV[1] then
  return 0
end
local i, n = 3, #ARGV
while i <= n do
  local last = i + 2 + tonumber(ARGV[i + 2])
  redis.call(ARGV[i], KEYS[tonumber(ARGV[i + 1])], unpack(ARGV, i + 3, last))
  i = last + 1
end
redis.call('SET', KEYS[1], ARGV[2])
return 1
