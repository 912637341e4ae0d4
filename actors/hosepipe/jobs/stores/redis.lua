-- The job store's side of Redis. One call applies a batch of the operations in backend.py. Each may be repeated.
--
-- Stored format 1. Every key starts with the prefix. None expires, so no volatile-* policy can evict a job.
--   format     the number of the format
--   names      sorted set: every job's name, with the score 0
--   reviews    sorted set: every job's name, with the time to look whether it has passed its retention
--   expired    set: the SHA-1 of the name of each job that has passed its retention
--   job:NAME   hash: a whole job, so that Redis cannot lose a part of one
--                first_epoch, status, count, size, changed, retention, answers (their number)
--                epoch, renewed, lease, appends: the latest lease
--                r:N is record N, q:N is the id of the Nth question answered, and a:ID is its answer
--
-- The reply is the stored format's number, and the results if that is this format.

local FORMAT, BUSY, FULL, EXPIRED = 1, -1, -2, -3
local PAGE_RECORDS, PAGE_BYTES, PAGE_JOBS, REVIEWS = 2048, 2 ^ 20, 256, 32
local prefix = ARGV[1]
local names, reviews, expired = prefix .. 'names', prefix .. 'reviews', prefix .. 'expired'

local format = tonumber(redis.call('GET', prefix .. 'format') or FORMAT)
if format ~= FORMAT then return {format, {}} end

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- At its maxmemory, Redis refuses a script's first write if that could take memory, and allows any write after one
-- that could not. The SET stores nothing and finds out whether Redis is full. The DEL lets leases be kept even so.
local probe = redis.pcall('SET', prefix .. 'probe', '', 'XX')
local full = type(probe) == 'table' and string.find(probe.err or '', 'OOM') ~= nil
redis.call('DEL', prefix .. 'probe')

local function key(name) return prefix .. 'job:' .. name end
local function get(name, field) return redis.call('HGET', key(name), field) end
local function set(name, ...) redis.call('HSET', key(name), ...) end

local function load(name)
  local v = redis.call('HMGET', key(name), 'first_epoch', 'status', 'epoch',
    'count', 'size', 'changed', 'retention', 'answers', 'renewed', 'lease', 'appends')
  if not v[1] then return {} end
  local job = {first_epoch = v[1], status = v[2], epoch = v[3], count = tonumber(v[4]), size = tonumber(v[5]),
    changed = tonumber(v[6]), retention = tonumber(v[7]), answers = tonumber(v[8]), lease = tonumber(v[10]),
    appends = tonumber(v[11])}
  -- With abs, a dead owner's lease also ends when the clock is set back.
  job.owned = job.epoch and math.abs(now - v[9]) < job.lease
  job.empty = job.count == 0 and job.status == ''
  job.exists = job.owned or not job.empty and job.changed + job.retention > now
  return job
end

local function remove(name)
  redis.call('UNLINK', key(name))
  redis.call('ZREM', names, name)
  redis.call('ZREM', reviews, name)
end

-- Removes a job, and keeps the mark of its name unless it was empty or is one of Hosepipe's own entries.
local function expire(name, job)
  if job.empty == false and not string.find(name, '^hosepipe%-[a-z]+/') then
    redis.call('SADD', expired, redis.sha1hex(name))
  end
  remove(name)
end

local function remove_expired()
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', reviews, '-inf', now, 'LIMIT', 0, REVIEWS)) do
    local job = load(name)
    if job.exists then
      redis.call('ZADD', reviews, math.max(job.changed + job.retention, now + job.lease), name)
    else
      expire(name, job)
    end
  end
end

-- Each operation gets the list of its arguments.
local ops = {}

function ops.acquire(arguments)
  local name, epoch, lease, retention = unpack(arguments)
  remove_expired()
  local job = load(name)
  if job.owned then return job.epoch == epoch and job.count or BUSY end
  if not job.exists then
    expire(name, job)
    if redis.call('SISMEMBER', expired, redis.sha1hex(name)) == 1 then return EXPIRED end
    if full then return FULL end
    job = {count = 0, changed = now}
    set(name, 'first_epoch', epoch, 'status', '', 'count', 0, 'size', 0, 'answers', 0, 'changed', now)
    redis.call('ZADD', names, 0, name)
    redis.call('SET', prefix .. 'format', FORMAT)
  end
  set(name, 'epoch', epoch, 'renewed', now, 'lease', lease, 'appends', 0, 'retention', retention)
  redis.call('ZADD', reviews, job.changed + retention, name)
  return job.count
end

function ops.renew(arguments)
  local lost = {}
  for i = 1, #arguments, 2 do
    local name, epoch = arguments[i], arguments[i + 1]
    local job = load(name)
    if job.owned and job.epoch == epoch then set(name, 'renewed', now) else lost[#lost + 1] = epoch end
  end
  return lost
end

function ops.append(arguments)
  local name, epoch, number, count, text, status = unpack(arguments)
  local job = load(name)
  if not job.owned or job.epoch ~= epoch or tonumber(number) > job.appends + 1 then return 0 end
  if tonumber(number) <= job.appends then return 1 end
  if full then return FULL end
  local start, size = 1, job.size
  for n = job.count + 1, job.count + count do
    local stop = string.find(text, '\n', start, true) or #text + 1
    set(name, 'r:' .. n, string.sub(text, start, stop - 1))
    start, size = stop + 1, size + stop - start
  end
  set(name, 'appends', number, 'count', job.count + count, 'size', size, 'changed', now, 'status', status or job.status)
  return 1
end

function ops.release(arguments)
  local name, epoch = unpack(arguments)
  local job = load(name)
  if job.epoch == epoch then
    if job.empty then remove(name) else redis.call('HDEL', key(name), 'epoch') end
  end
  return 1
end

function ops.read(arguments)
  local name, after = arguments[1], tonumber(arguments[2])
  local job = load(name)
  if not job.exists then return {} end
  after = math.min(after, job.count)
  local records, size = {}, 0
  for n = after + 1, math.min(job.count, after + PAGE_RECORDS) do
    local record = size < PAGE_BYTES and get(name, 'r:' .. n)
    if not record then break end
    records[n - after], size = record, size + #record
  end
  return {job.first_epoch, job.count, after, #records > 0 and {table.concat(records, '\n')} or {}}
end

function ops.answer(arguments)
  local name, question, text = unpack(arguments)
  local job = load(name)
  if not job.exists then return {} end
  local holding = get(name, 'a:' .. question)
  if holding then return {holding} end
  if full then return FULL end
  set(name, 'a:' .. question, text, 'q:' .. job.answers + 1, question, 'answers', job.answers + 1,
    'size', job.size + #question + #text, 'changed', now)
  return {text}
end

function ops.answers(arguments)
  local name, answers = arguments[1], {}
  local job = load(name)
  for n = 1, job.exists and job.answers or 0 do
    local question = get(name, 'q:' .. n)
    answers[n] = {question, get(name, 'a:' .. question)}
  end
  return answers
end

function ops.list(arguments)
  local page = redis.call('ZRANGEBYLEX', names, '[' .. arguments[1], '(' .. arguments[2], 'LIMIT', 0, PAGE_JOBS + 1)
  local rows = {}
  for i = 1, math.min(#page, PAGE_JOBS) do
    local job = load(page[i])
    if job.exists then
      local changed = string.format('%.6f', job.changed)
      rows[#rows + 1] = {page[i], job.status, job.owned and 1 or 0, job.count, job.size, changed}
    end
  end
  return {page[PAGE_JOBS + 1] or '', rows}
end

function ops.delete(arguments)
  remove_expired()
  local name, keep_name = arguments[1], arguments[2] == '1'
  local job = load(name)
  if job.owned then return BUSY end
  expire(name, job)
  local had_mark = not keep_name and redis.call('SREM', expired, redis.sha1hex(name)) == 1
  return (job.exists or had_mark) and 1 or 0
end

-- After the prefix, ARGV has for each operation: its number of arguments, its name, and the arguments.
local results, at = {}, 2
while at <= #ARGV do
  local arguments = {}
  for i = 1, tonumber(ARGV[at]) do arguments[i] = ARGV[at + 1 + i] end
  results[#results + 1] = ops[ARGV[at + 1]](arguments)
  at = at + 2 + #arguments
end
return {FORMAT, results}
