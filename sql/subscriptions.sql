-- name: subscriptions
SELECT name, settings, origin FROM subscriptions ORDER BY name;

-- name: save_subscription
INSERT OR REPLACE INTO subscriptions (name, settings, origin) VALUES (?, ?, ?);

-- name: forget_subscription
DELETE FROM subscriptions WHERE name = ?;

-- name: queues
SELECT id, consumer, position, missed, told, seen_ns, keys
FROM queues LEFT JOIN parked_keys ON queue = id WHERE subscription = ?;

-- name: save_queue
INSERT INTO queues (id, subscription, consumer, position, told, seen_ns) VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE
SET position = excluded.position, told = excluded.told, seen_ns = excluded.seen_ns;

-- name: save_missed
UPDATE queues SET missed = ? WHERE id = ?;

-- name: forget_queue
DELETE FROM queues WHERE id = ?;

-- name: save_parked
INSERT OR REPLACE INTO parked_keys (queue, keys) VALUES (?, ?);

-- name: forget_parked
DELETE FROM parked_keys WHERE queue = ?;

-- name: entries
SELECT saved_ns, entries FROM entries WHERE queue = ?;

-- name: save_entries
INSERT INTO entries (queue, token, saved_ns, entries) VALUES (?, ?, ?, ?);

-- name: forget_tokens
DELETE FROM entries WHERE queue = ? AND token IN (SELECT value FROM json_each(?));

-- name: forget_entries
DELETE FROM entries WHERE queue = ?;
