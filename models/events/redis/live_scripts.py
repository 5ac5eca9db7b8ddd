"""Lua for live events.

Each event has a number, in the order of arrival. The hash `events` has its JSON, and `owners` its
user, who may be known only from a later login. The sorted sets `user:ID`, `session:ID` and
`unclaimed:ID` (a session's anonymous events) list numbers by time.
"""

from gputide.models.events.redis.tails import READ_TAIL_FUNCTION

# Padded, so that a sorted set keeps events of the same time in the order of arrival.
_PADDED = "local function padded(number) return string.format('%012d', number) end"

# Arguments: each event's JSON. Returns the positions of those that were new.
APPEND = f"""{_PADDED}
local function give(user, number, time)
    redis.call('HSET', 'gputide:owners', number, user)
    redis.call('ZADD', 'gputide:user:' .. user, time, number)
end

local function log_in(session, user)
    redis.call('HSET', 'gputide:logins', session, user)
    local unclaimed = redis.call('ZRANGE', 'gputide:unclaimed:' .. session, 0, -1, 'WITHSCORES')
    for i = 1, #unclaimed, 2 do give(user, unclaimed[i], unclaimed[i + 1]) end
    redis.call('DEL', 'gputide:unclaimed:' .. session)
end

local function store(json, event)
    local number = padded(redis.call('INCR', 'gputide:last_event'))
    local user, session, time = event.user_id, event.session_id, event.time_us
    redis.call('HSET', 'gputide:events', number, json)
    redis.call('HINCRBY', 'gputide:item_counts', event.item_id, 1)
    if session then
        redis.call('ZADD', 'gputide:session:' .. session, time, number)
        if user then log_in(session, user) end
        user = user or redis.call('HGET', 'gputide:logins', session)
    end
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

# Returns the newest event's number, and a JSON object of each item's count as text.
ALL_COUNTS = """
local flat, counts = redis.call('HGETALL', 'gputide:item_counts'), {}
for i = 1, #flat, 2 do counts[flat[i]] = flat[i + 1] end
return {tonumber(redis.call('GET', 'gputide:last_event') or 0), cjson.encode(counts)}
"""

# Arguments: a user, and the first and last position in their history. Returns those events' JSON.
EVENTS_OF_USER = """
local numbers = redis.call('ZRANGE', 'gputide:user:' .. ARGV[1], ARGV[2], ARGV[3])
return #numbers > 0 and redis.call('HMGET', 'gputide:events', unpack(numbers)) or {}
"""

# Arguments: a user, and how many of their events to remove. Returns how many are left.
FORGET = """
local user = ARGV[1]
for _, number in ipairs(redis.call('ZRANGE', 'gputide:user:' .. user, 0, ARGV[2] - 1)) do
    local event = cjson.decode(redis.call('HGET', 'gputide:events', number))
    redis.call('HDEL', 'gputide:events', number)
    redis.call('HDEL', 'gputide:owners', number)
    redis.call('ZREM', 'gputide:user:' .. user, number)
    if redis.call('HINCRBY', 'gputide:item_counts', event.item_id, -1) == 0 then
        redis.call('HDEL', 'gputide:item_counts', event.item_id)
    end
    if event.event_id then redis.call('SREM', 'gputide:event_ids', event.event_id) end
    if event.session_id then
        redis.call('ZREM', 'gputide:session:' .. event.session_id, number)
        if redis.call('HGET', 'gputide:logins', event.session_id) == user then
            redis.call('HDEL', 'gputide:logins', event.session_id)
        end
    end
end
return redis.call('ZCARD', 'gputide:user:' .. user)
"""
