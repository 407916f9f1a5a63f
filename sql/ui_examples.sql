-- The SQL console's examples. Each name, with spaces, is its title.

-- name: messages_by_topic
SELECT topic, count(*) AS messages, sum(size) AS bytes, max(receive_time) AS latest
FROM messages
GROUP BY topic
ORDER BY messages DESC

-- name: messages_per_minute_in_the_last_hour
SELECT date_trunc('minute', receive_time) AS minute, count(*) AS messages
FROM messages
WHERE receive_ns > epoch_ns(now() - INTERVAL 1 HOUR)
GROUP BY minute
ORDER BY minute DESC

-- name: a_field_of_the_payload
SELECT seq, topic, data->>'id' AS id, data
FROM messages
LIMIT 20

-- name: tags_in_use
SELECT tag.key AS name, tag.value AS value, count(*) AS messages
FROM (SELECT unnest(map_entries(tags)) AS tag FROM messages)
GROUP BY ALL
ORDER BY messages DESC
LIMIT 50

-- name: the_busiest_keys
SELECT topic, key, count(*) AS messages
FROM messages
WHERE key IS NOT NULL
GROUP BY ALL
ORDER BY messages DESC
LIMIT 20

-- name: the_largest_messages
SELECT seq, topic, size, receive_time
FROM messages
ORDER BY size DESC
LIMIT 20

-- name: why_messages_became_dead_letters
SELECT topic, tags['bus.reason'] AS reason, count(*) AS letters
FROM system_messages
WHERE topic LIKE '!dead/%'
GROUP BY ALL
ORDER BY letters DESC
