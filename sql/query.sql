-- What users' queries run on. Braces are filled in by the modules of bus_core/query.

-- name: parse
SELECT json_serialize_sql(?, skip_null := true, skip_empty := true);

-- name: lock
SET TimeZone = {zone};
SET allowed_paths = {paths};
SET enable_external_access = false;
SET lock_configuration = true;

-- name: frugal
-- With more threads, a LIMIT gathers all its rows before it gives any. Rows that wait in the
-- buffer one by one take a hundred times the bytes that it counts.
SET threads = 1;
SET streaming_buffer_size = '16KiB';

-- name: messages
-- `parts` have the columns of a file and `store`. TRY(decode(…)) is ten times slower on binary.
CREATE VIEW {name} AS
SELECT seq, topic, topic_seq, key, id, tags, event_ns, transmit_ns, receive_ns, size,
       content_type, payload, store,
       make_timestamptz(event_ns // 1000) AS event_time,
       make_timestamptz(transmit_ns // 1000) AS transmit_time,
       make_timestamptz(receive_ns // 1000) AS receive_time,
       TRY_CAST(
           CASE WHEN encode(decode(payload, 'ignore')) = payload THEN decode(payload, 'ignore') END
           AS JSON
       ) AS data
FROM ({parts});

-- name: files
SELECT {columns}, {stores}[file_index::BIGINT + 1] AS store
FROM read_duckdb({paths}, table_name = 'messages', hive_partitioning = false)
WHERE {condition}

-- name: within_bounds
seq BETWEEN {firsts}[file_index::BIGINT + 1] AND {lasts}[file_index::BIGINT + 1]

-- name: pieces
-- Ranges of seq that each have one payload of any size, and at most `bytes` besides.
SELECT min(seq), max(seq)
FROM (SELECT seq, sum(size + {envelope}) OVER (ROWS UNBOUNDED PRECEDING) // {bytes} AS piece
      FROM ({rows}))
GROUP BY piece
ORDER BY piece

-- name: damaged
-- Only a condition on `store` or `topic` can keep a query from these rows.
SELECT {columns}, store FROM {files} WHERE error(detail)

-- name: probe
SELECT max(hash(*COLUMNS(*))) FROM ({rows})

-- name: report
SELECT * FROM read_parquet({paths}, union_by_name = true, hive_partitioning = false)

-- name: report_with_day
-- A file is named for its day. A report's own column could hide `file_index` or `filename`.
SELECT * REPLACE (parse_filename({day}, true)::DATE AS {day})
FROM read_parquet({paths}, union_by_name = true, hive_partitioning = false, filename = '{day}')

-- name: show_tables
SELECT unnest({names}) AS name
