-- Counts by topic and by the hour in which the event happened, however late it was received.
-- A message with no event time counts at the time it was received, and as untimed.
-- topics: *

-- combine:
SELECT topic, ns // $slot_ns - (ns % $slot_ns < 0)::BIGINT AS slot,
       count(*) AS messages, sum(size)::BIGINT AS bytes, count(*) - count(event_ns) AS untimed
FROM (SELECT topic, size, event_ns, coalesce(event_ns, receive_ns) AS ns FROM messages)
GROUP BY ALL

-- report:
SELECT topic, date_trunc('hour', timestamp_micros(slot * ($slot_ns DIV 1000))) AS hour,
       sum(messages) AS messages, sum(bytes) AS bytes, sum(untimed) AS untimed
FROM combined
GROUP BY ALL
ORDER BY topic, hour
