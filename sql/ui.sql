-- The admin UI's queries. They run as users' queries do; web/ui fills in the braces.

-- name: report_rows
SELECT * FROM reports."{name}"

-- name: report_chart
-- One row: the leading labels with their values, and the first few labels' values at each time.
WITH points AS MATERIALIZED (
    SELECT epoch({time}::TIMESTAMPTZ) AS time, coalesce({label}::VARCHAR, 'null') AS label,
           {combine}({measure})::DOUBLE AS value
    FROM ({rows})
    WHERE isfinite({measure}::DOUBLE)
    GROUP BY ALL
), leaders AS (
    SELECT label, {combine}(value) AS value FROM points GROUP BY label ORDER BY 2 DESC, 1 LIMIT {bars}
), drawn AS (
    SELECT time, map(list(label), list(value)) AS by_label
    FROM points
    WHERE isfinite(time)
      AND label IN (SELECT label FROM leaders ORDER BY value DESC, label LIMIT {lines})
    GROUP BY time
    ORDER BY time DESC
    LIMIT {times}
)
SELECT (SELECT list(leaders ORDER BY value DESC, label) FROM leaders) AS leaders,
       (SELECT list(drawn ORDER BY time) FROM drawn) AS points
