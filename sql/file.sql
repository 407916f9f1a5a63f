-- Statements on one DuckDB file, attached as `file`. Braces are filled in by log/duckfile.py.

-- name: configure
-- With a small buffer, a scan does not run far ahead of a reader that stops early.
SET enable_progress_bar = false;
SET streaming_buffer_size = '16KB';

-- name: attach_to_read
ATTACH {path} AS file (TYPE duckdb, READ_ONLY);

-- name: attach_to_write
-- DuckDB 1.4 and later open this storage version. The journal is the only log that recovery needs.
ATTACH {path} AS file
    (TYPE duckdb, STORAGE_VERSION 'v1.4.0', BLOCK_SIZE {block_bytes}, RECOVERY_MODE 'no_wal_writes');

-- name: create
CREATE TABLE file.messages (
    seq BIGINT, topic VARCHAR, topic_seq BIGINT, key VARCHAR, id VARCHAR {id_codec},
    tags MAP(VARCHAR, VARCHAR), event_ns BIGINT, transmit_ns BIGINT, receive_ns BIGINT,
    size INTEGER, content_type VARCHAR, payload BLOB USING COMPRESSION zstd
);
COMMENT ON TABLE file.messages IS {label};

-- name: label
SELECT comment FROM duckdb_tables() WHERE database_name = 'file' AND table_name = 'messages';

-- name: append
INSERT INTO file.messages SELECT * FROM rows;

-- name: envelope
-- An expression: about what a row takes in memory besides its payload, which tags can outweigh.
(80 + strlen(topic) + ifnull(strlen(key), 0) + ifnull(strlen(id), 0)
    + ifnull(strlen(content_type), 0)
    + ifnull(list_sum([8 + strlen(e.key) + strlen(e.value) for e in map_entries(tags)]), 0))::INTEGER

-- name: select
-- Rows are stored in seq order, and DuckDB keeps that order.
SELECT {columns} FROM file.messages WHERE {condition} LIMIT {limit};

-- name: select_all
SELECT {columns}, file_index::BIGINT AS owner
FROM read_duckdb([{paths}], table_name = 'messages', hive_partitioning = false)
WHERE {condition};
