-- name: rollups
SELECT name, code, topics FROM rollups ORDER BY name;

-- name: forget_rollups
DELETE FROM rollups;

-- name: add_rollup
INSERT INTO rollups (name, code, topics) VALUES (?, ?, ?);

-- name: reports
SELECT name, day, inputs, code, partial, rows, made_ns, topics, sha256, reach FROM reports;

-- name: save_report
INSERT OR REPLACE INTO reports
    (name, day, inputs, code, partial, rows, made_ns, topics, sha256, reach)
VALUES (:name, :day, :inputs, :code, :partial, :rows, :made_ns, :topics, :sha256, :reach);

-- name: set_inputs
UPDATE reports SET inputs = ? WHERE name = ? AND day = ?;

-- name: forget_report
DELETE FROM reports WHERE name = ? AND day = ?;
