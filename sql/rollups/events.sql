-- Counts by topic and by the hour in which the event happened, however late it was received.
-- A message with no event time counts at the time it was received, and as untimed.
-- topics: *
SELECT topic,
       date_trunc('hour', coalesce(event_time, receive_time)) AS hour,
       count(*) AS messages,
       sum(size) AS bytes,
       count_if(event_time IS NULL) AS untimed
FROM messages
GROUP BY ALL
ORDER BY topic, hour
