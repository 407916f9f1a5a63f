-- The log's statements on the SQLite state. Many rows travel as one JSON array, since each
-- statement that Python runs gives up the GIL and must wait to get it back.

-- name: bus
SELECT id, counted_seq, latest_ns, day, day_end_ns FROM bus;

-- name: state_size
SELECT (page_count - freelist_count) * page_size, freelist_count * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size;

-- name: save_bus
UPDATE bus SET counted_seq = ?, latest_ns = ?, day = ?, day_end_ns = ?;

-- name: epochs
SELECT id, after_seq FROM epochs ORDER BY position;

-- name: append_block
INSERT INTO journal (last_seq, checksum, header, body, segment, start, size)
VALUES (?, ?, ?, ?, ?, ?, ?);

-- name: blocks
SELECT last_seq, checksum, header, body, segment, start, size FROM journal ORDER BY last_seq;

-- name: spooled
SELECT last_seq, segment, start, size FROM journal WHERE segment IS NOT NULL ORDER BY last_seq;

-- name: fold_block
UPDATE journal SET body = ?, segment = NULL, start = NULL, size = NULL WHERE last_seq = ?;

-- name: trim_journal
DELETE FROM journal WHERE last_seq <= ?;

-- name: stores
SELECT id, name, rule, limits, floor_seq, count, bytes FROM stores ORDER BY id;

-- name: add_store
INSERT OR IGNORE INTO stores (id, name, rule, limits) VALUES (?, ?, ?, ?);

-- name: save_store_rule
UPDATE stores SET rule = ?, limits = ? WHERE id = ?;

-- name: save_stores
UPDATE stores SET
    floor_seq = json_extract(value, '$[1]'),
    count = json_extract(value, '$[2]'),
    bytes = json_extract(value, '$[3]')
FROM json_each(?) WHERE stores.id = json_extract(value, '$[0]');

-- name: topics
SELECT name, store, count, bytes, last_topic_seq, last_seq, last_receive_ns, lost_seq, lost_ns
FROM topics ORDER BY id;

-- name: add_topics
INSERT OR IGNORE INTO topics (id, name) SELECT ? + key, value FROM json_each(?);

-- name: save_topics
UPDATE topics SET
    store = json_extract(value, '$[1]'),
    count = json_extract(value, '$[2]'),
    bytes = json_extract(value, '$[3]'),
    last_topic_seq = json_extract(value, '$[4]'),
    last_seq = json_extract(value, '$[5]'),
    last_receive_ns = json_extract(value, '$[6]'),
    lost_seq = json_extract(value, '$[7]'),
    lost_ns = json_extract(value, '$[8]')
FROM json_each(?) WHERE topics.id = json_extract(value, '$[0]');

-- name: files
SELECT id, store, day, number, count, bytes, payload_bytes, first_seq, last_seq, first_ns, last_ns,
       envelope_bytes, sha256, damage
FROM files ORDER BY first_seq;

-- name: next_file_number
INSERT INTO file_numbers (store, day, number) VALUES (?, ?, 1)
ON CONFLICT DO UPDATE SET number = number + 1 RETURNING number;

-- name: add_file
INSERT INTO files (store, day, number) VALUES (?, ?, ?) RETURNING id;

-- name: save_file
UPDATE files SET count = :count, bytes = :bytes, payload_bytes = :payload_bytes,
    first_seq = :first_seq, last_seq = :last_seq, first_ns = :first_ns, last_ns = :last_ns,
    envelope_bytes = :envelope_bytes, sha256 = :sha256, damage = :damage
WHERE id = :id;

-- name: forget_file
DELETE FROM files WHERE id = ?;

-- name: tally
SELECT tally FROM file_tallies WHERE file = ?;

-- name: save_tally
INSERT OR REPLACE INTO file_tallies (file, tally) VALUES (?, ?);

-- name: forget_tally
DELETE FROM file_tallies WHERE file = ?;

-- name: thinned
SELECT topics FROM thinned WHERE day = ?;

-- name: save_thinned
INSERT OR REPLACE INTO thinned (day, topics) VALUES (?, ?);

-- name: erasures
SELECT id, through_seq, request FROM erasures ORDER BY id;

-- name: add_erasure
INSERT INTO erasures (through_seq, request) VALUES (?, ?);

-- name: blank_erasure
UPDATE erasures SET request = NULL WHERE id = ?;

-- name: forget_erasure
DELETE FROM erasures WHERE id = ?;

-- name: producer_outcome
-- The answer to this batch, or else to the next one that is remembered.
SELECT batch, outcome FROM producers WHERE name = ? AND batch >= ? ORDER BY batch LIMIT 1;

-- name: save_producer_outcome
INSERT INTO producers (name, batch, receive_ns, outcome) VALUES (?, ?, ?, ?);

-- name: trim_producer
DELETE FROM producers WHERE name = :name AND batch <= (
    SELECT batch FROM producers WHERE name = :name ORDER BY batch DESC LIMIT 1 OFFSET :keep
);

-- name: expire_producers
-- A producer named `lasting:…` keeps its latest answer, so that it can resume at any time.
DELETE FROM producers WHERE receive_ns < ? AND NOT (
    name GLOB 'lasting:*'
    AND batch = (SELECT max(batch) FROM producers AS own WHERE own.name = producers.name)
);

-- name: id_salt
SELECT id_salt FROM bus;

-- name: id_generations
SELECT number, latest_ns FROM id_generations ORDER BY number;

-- name: save_id_generation
INSERT OR REPLACE INTO id_generations (number, latest_ns) VALUES (?, ?);

-- name: forget_id_generation
DELETE FROM id_generations WHERE number = ?;

-- name: find_ids
SELECT rowid, records FROM ids
WHERE generation = ? AND bucket IN (SELECT value FROM json_each(?));

-- name: add_ids
-- The JSON has each bucket, and where its records are in the blob.
INSERT INTO ids (generation, bucket, records)
SELECT ?, json_extract(value, '$[0]'),
       substr(?, json_extract(value, '$[1]'), json_extract(value, '$[2]'))
FROM json_each(?);

-- name: replace_ids
UPDATE ids SET records = ? WHERE rowid = ?;

-- name: expire_ids
DELETE FROM ids WHERE rowid IN (SELECT rowid FROM ids WHERE generation = ? LIMIT 5000);
