"""Lua for live events.

Each event has a number, in the order of arrival. The hash `events` has its JSON, and `owners` its
user, who may be known only from a later login. The sorted sets `user:ID`, `session:ID` and
`unclaimed:ID` (a session's anonymous events) list numbers by time. The hash `shoppers:ITEM` counts
each shopper's events on an item, and `counts:revisions` has when its length last changed.
"""

from gputide.models.events.redis.tails import READ_TAIL_FUNCTION

# Padded, so that a sorted set keeps events of the same time in the order of arrival.
_PADDED = "local function padded(number) return string.format('%012d', number) end"

_COUNT = """
local function count(item, user, session, change)
    local key, shopper = 'gputide:shoppers:' .. item, user and 'u' .. user or 's' .. session
    local events = redis.call('HINCRBY', key, shopper, change)
    if events == 0 then redis.call('HDEL', key, shopper) end
    if events == 0 or events == change then
        local revision = redis.call('INCR', 'gputide:counts:revision')
        redis.call('ZADD', 'gputide:counts:revisions', revision, item)
    end
end
"""

# Arguments: each event's JSON. Returns the positions of those that were new.
APPEND = f"""{_PADDED}{_COUNT}
local function give(user, number, time)
    redis.call('HSET', 'gputide:owners', number, user)
    redis.call('ZADD', 'gputide:user:' .. user, time, number)
end

local function log_in(session, user)
    redis.call('HSET', 'gputide:logins', session, user)
    local unclaimed = redis.call('ZRANGE', 'gputide:unclaimed:' .. session, 0, -1, 'WITHSCORES')
    for i = 1, #unclaimed, 2 do
        local item = cjson.decode(redis.call('HGET', 'gputide:events', unclaimed[i])).item_id
        count(item, nil, session, -1)
        count(item, user, session, 1)
        give(user, unclaimed[i], unclaimed[i + 1])
    end
    redis.call('DEL', 'gputide:unclaimed:' .. session)
end

local function store(json, event)
    local number = padded(redis.call('INCR', 'gputide:last_event'))
    local user, session, time = event.user_id, event.session_id, event.time_us
    redis.call('HSET', 'gputide:events', number, json)
    if session then
        redis.call('ZADD', 'gputide:session:' .. session, time, number)
        if user then log_in(session, user) end
        user = user or redis.call('HGET', 'gputide:logins', session)
    end
    count(event.item_id, user, session, 1)
    if user then
        give(user, number, time)
    else
        redis.call('ZADD', 'gputide:unclaimed:' .. session, time, number)
    end
end

-- Redis undoes nothing when a script fails, so whatever can fail comes before the first write.
local events, new = {{}}, {{}}
for i, json in ipairs(ARGV) do
    events[i] = cjson.decode(json)
    if not (events[i].user_id or events[i].session_id) then
        return redis.error_reply('an event needs a user or a session')
    end
end
for i, event in ipairs(events) do
    if not event.event_id or redis.call('SADD', 'gputide:event_ids', event.event_id) == 1 then
        store(ARGV[i], event)
        new[#new + 1] = i - 1
    end
end
return new
"""

# Arguments: a limit, then a sorted set's key and a shopper's fingerprint, once or twice.
# Returns a JSON list of live events in the order of arrival, then the tails.
HISTORY = f"""{READ_TAIL_FUNCTION}
local numbers, reply = {{}}, {{''}}
for i = 2, #ARGV, 2 do
    for _, number in ipairs(redis.call('ZRANGE', ARGV[i], -ARGV[1], -1)) do
        numbers[#numbers + 1] = number
    end
    reply[#reply + 1] = read_tail(ARGV[i + 1]) or nil
end
table.sort(numbers)
local events = #numbers > 0 and redis.call('HMGET', 'gputide:events', unpack(numbers)) or {{}}
reply[1] = '[' .. table.concat(events, ',') .. ']'
return reply
"""

# Arguments: a number, and how many after it to read.
# Returns the newest event's number, and a JSON list of [event, owner].
PAGE = f"""{_PADDED}
local newest, rows = tonumber(redis.call('GET', 'gputide:last_event') or 0), {{}}
for number = ARGV[1] + 1, math.min(ARGV[1] + ARGV[2], newest) do
    local event = redis.call('HGET', 'gputide:events', padded(number))
    if event then
        local owner = redis.call('HGET', 'gputide:owners', padded(number)) or cjson.null
        rows[#rows + 1] = '[' .. event .. ',' .. cjson.encode(owner) .. ']'
    end
end
return {{newest, '[' .. table.concat(rows, ',') .. ']'}}
"""

# Arguments: a revision and a batch's size. Returns the newest revision, the one that this batch
# reaches, and a JSON object of each item's count.
COUNTS = """
local newest, counts = tonumber(redis.call('GET', 'gputide:counts:revision') or 0), {}
local after = tonumber(ARGV[1]) <= newest and ARGV[1] or 0  -- or the server has gone back in time
local flat = redis.call(
    'ZRANGE', 'gputide:counts:revisions', after + 1, '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[2],
    'WITHSCORES'
)
for i = 1, #flat, 2 do counts[flat[i]] = redis.call('HLEN', 'gputide:shoppers:' .. flat[i]) end
return {newest, tonumber(flat[#flat] or newest), cjson.encode(counts)}
"""

# Arguments: a user, and the first and last position in their history. Returns those events' JSON.
EVENTS_OF_USER = """
local numbers = redis.call('ZRANGE', 'gputide:user:' .. ARGV[1], ARGV[2], ARGV[3])
return #numbers > 0 and redis.call('HMGET', 'gputide:events', unpack(numbers)) or {}
"""

# Arguments: `user` or `session`, its id, and how many events to remove. Returns how many are left.
FORGET = f"""{_COUNT}
local key = 'gputide:' .. ARGV[1] .. ':' .. ARGV[2]
if ARGV[1] == 'session' then redis.call('HDEL', 'gputide:logins', ARGV[2]) end
for _, number in ipairs(redis.call('ZRANGE', key, 0, ARGV[3] - 1)) do
    local event = cjson.decode(redis.call('HGET', 'gputide:events', number))
    local user, session = redis.call('HGET', 'gputide:owners', number), event.session_id
    redis.call('HDEL', 'gputide:events', number)
    redis.call('HDEL', 'gputide:owners', number)
    count(event.item_id, user, session, -1)
    if user then redis.call('ZREM', 'gputide:user:' .. user, number) end
    if event.event_id then redis.call('SREM', 'gputide:event_ids', event.event_id) end
    if session then
        redis.call('ZREM', 'gputide:session:' .. session, number)
        redis.call('ZREM', 'gputide:unclaimed:' .. session, number)
        if redis.call('HGET', 'gputide:logins', session) == user then
            redis.call('HDEL', 'gputide:logins', session)
        end
    end
end
return redis.call('ZCARD', key)
"""
