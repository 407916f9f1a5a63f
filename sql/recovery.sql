-- Statements that find damage, back up and rebuild. Braces are filled in by their callers.

-- name: count_rows
-- On a DuckDB file. It may hold later rows than its record says.
SELECT count(*) FROM file.messages WHERE seq BETWEEN {first} AND {last};

-- name: read_rows
-- DuckDB compares each block that it reads with that block's checksum.
SELECT bit_xor(hash(COLUMNS(*))) FROM file.messages WHERE rowid >= {start} AND rowid < {stop};

-- name: last_row
SELECT coalesce(max(rowid), 0) FROM file.messages;

-- name: find_seqs
SELECT seq FROM file.messages WHERE seq IN (SELECT unnest({seqs}));

-- name: drop_later_rows
DELETE FROM file.messages WHERE seq > {last};
CHECKPOINT file;

-- name: outline_topics
SELECT topic, count(*), sum(size), min(seq), max(seq), max(topic_seq), min(receive_ns),
       max(receive_ns)
FROM file.messages WHERE seq >= {first} GROUP BY topic;

-- name: envelope_bytes
SELECT sum({envelope}) FROM file.messages;

-- name: count_commit
-- On the SQLite state, as are all below.
UPDATE commits SET count = count + 1
RETURNING count, (SELECT max(counted_seq, ifnull((SELECT max(last_seq) FROM journal), 0)) FROM bus);

-- name: progress
SELECT count, max(counted_seq, ifnull((SELECT max(last_seq) FROM journal), 0)) FROM commits, bus;

-- name: begin_epoch
INSERT INTO epochs (id, after_seq) VALUES (?, ?);

-- name: forget_epochs
DELETE FROM epochs;

-- name: tables
SELECT name FROM sqlite_schema WHERE type = 'table';

-- name: set_bus_id
UPDATE bus SET id = ?;

-- name: keep_file_number
INSERT INTO file_numbers (store, day, number) VALUES (?, ?, ?)
ON CONFLICT DO UPDATE SET number = max(number, excluded.number);

-- name: add_missed
UPDATE queues SET missed = missed + 1 WHERE position < ? OR id IN (SELECT queue FROM entries);

-- name: schema
SELECT name, sql FROM sqlite_schema ORDER BY name;

-- name: counters_agree
SELECT (SELECT total(count) FROM topics) = (SELECT total(count) FROM stores)
   AND (SELECT total(bytes) FROM topics) = (SELECT total(bytes) FROM stores)
   AND (SELECT count(*) = ifnull(max(id), -1) + 1 FROM topics)
   AND (SELECT count(*) = ifnull(max(id), -1) + 1 FROM stores)
   AND NOT EXISTS (SELECT 1 FROM stores WHERE typeof(floor_seq) != 'integer' OR floor_seq > ? + 1);
