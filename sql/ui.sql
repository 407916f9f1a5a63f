-- The admin UI's queries. They run as users' queries do; web/ui fills in the braces.

-- name: report_rows
SELECT * FROM reports."{name}" WHERE {days}

-- name: report_leaders
SELECT coalesce({label}::VARCHAR, 'null') AS label, {value}::DOUBLE AS value
FROM ({rows})
GROUP BY ALL
HAVING isfinite({value}::DOUBLE)
ORDER BY 2 DESC, 1
LIMIT {most}

-- name: report_lines
-- Each leader's value at each time, as a list in the leaders' order.
WITH points AS (
    SELECT epoch({time}::TIMESTAMPTZ) AS time, coalesce({label}::VARCHAR, 'null') AS label,
           {value}::DOUBLE AS value
    FROM ({rows})
    GROUP BY ALL
), times AS (
    SELECT time, map(list(label), list(value)) AS by_label
    FROM points
    WHERE label IN {labels} AND isfinite(time)
    GROUP BY time
)
SELECT time, list_transform({labels}, lambda label: by_label[label]) AS "values"
FROM times
ORDER BY time DESC
