-- What came in, by topic and by the hour in which it was received.
-- topics: *
SELECT topic,
       date_trunc('hour', receive_time) AS hour,
       count(*) AS messages,
       sum(size) AS bytes,
       count(DISTINCT key) AS distinct_keys,
       percentile_disc(0.5) WITHIN GROUP (ORDER BY size) AS size_p50,
       percentile_disc(0.99) WITHIN GROUP (ORDER BY size) AS size_p99,
       percentile_disc(0.5) WITHIN GROUP (ORDER BY latency) AS latency_p50_ms,
       percentile_disc(0.99) WITHIN GROUP (ORDER BY latency) AS latency_p99_ms
FROM (SELECT topic, receive_time, size, key, round((CAST(receive_ns AS DOUBLE) - transmit_ns) / 1e6, 1) AS latency FROM messages)
GROUP BY ALL
ORDER BY topic, hour
