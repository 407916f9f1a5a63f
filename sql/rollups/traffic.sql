-- What came in, by topic and by the hour in which it was received.
-- topics: *

-- combine:
-- How often each size, key and latency occurs. A latency keeps three digits, which bounds how many
-- there are and leaves the percentiles the same in every run.
SELECT topic, slot, size, key, latency_us, count(*) AS messages
FROM (
    SELECT topic, size, key,
           receive_ns // $slot_ns * $slot_ns AS slot,
           receive_ns // 1000 - transmit_ns // 1000 AS us,
           pow(10, floor(log10(greatest(abs(us), 100))) - 2)::BIGINT AS step,
           us - us % step AS latency_us
    FROM messages
)
GROUP BY GROUPING SETS ((topic, slot, size), (topic, slot, key), (topic, slot, latency_us))

-- report:
WITH merged AS (
    SELECT topic, date_trunc('hour', timestamp_micros(slot DIV 1000)) AS hour,
           size, key, latency_us, sum(messages) AS messages
    FROM combined
    GROUP BY ALL
), counted AS (
    SELECT topic, hour, size, latency_us, sum(messages) AS messages, count(key) AS keys
    FROM merged
    GROUP BY ALL
), hours AS (
    SELECT topic, hour,
           sum(messages) FILTER (WHERE size IS NOT NULL) AS messages,
           sum(messages * size) AS bytes,
           sum(keys) AS distinct_keys,
           percentile(size, array(0.5, 0.95, 0.99), messages) AS sizes,
           percentile(latency_us / 1000, array(0.5, 0.95, 0.99), messages) AS latencies
    FROM counted
    GROUP BY ALL
)
SELECT topic, hour, messages, bytes, distinct_keys,
       sizes[0] AS size_p50, sizes[1] AS size_p95, sizes[2] AS size_p99,
       latencies[0] AS latency_p50_ms, latencies[1] AS latency_p95_ms, latencies[2] AS latency_p99_ms
FROM hours
ORDER BY topic, hour
