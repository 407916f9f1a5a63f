-- What DuckDB runs inside Spark's executors. Braces are filled in by spark_jobs/.

-- name: select
-- DuckDB computes only what the columns use. A payload is parsed once for all its fields.
SELECT {columns}
FROM (
    SELECT *, json_extract_string(data, [{paths}]) AS found
    FROM (
        SELECT *, CASE WHEN json_valid(text) THEN text END AS data
        FROM (SELECT *, try(decode(payload)) AS text FROM source WHERE {condition})
    )
)

-- name: combine
WITH messages AS ({rows})
FROM (
{combine}
)

-- name: timestamp
make_timestamp({ns} // 1000 - ({ns} % 1000 < 0)::BIGINT)

-- name: field
try_cast({value} AS {type})

-- name: whole_field
CASE WHEN try_cast({value} AS DOUBLE) % 1 = 0 THEN try_cast({value} AS {type}) END

-- name: time_field
CASE WHEN isfinite(try_cast({value} AS {type})) THEN try_cast({value} AS {type}) END

-- name: from_file
WITH source AS (
    SELECT seq, topic, topic_seq, key, id, tags, event_ns, transmit_ns, receive_ns, size,
           content_type, payload, {bus} AS bus, {store} AS store, {day}::DATE AS day
    FROM file.messages
    WHERE seq BETWEEN {first} AND {last}
)
FROM ({query})

-- name: from_page
WITH source AS (SELECT *, {bus} AS bus, NULL::VARCHAR AS store, NULL::DATE AS day FROM page)
FROM ({query})

-- name: sizes
SELECT seq, size + {envelope} AS size FROM file.messages WHERE seq BETWEEN {first} AND {last};

-- name: extent
SELECT count(*), coalesce(min(seq), 0), coalesce(max(seq), 0) FROM file.messages;
