-- The rollups that the pipeline last declared.
CREATE TABLE rollups (
    name   TEXT PRIMARY KEY,
    code   TEXT,
    topics TEXT NOT NULL  -- JSON
);
INSERT INTO rollups (name, code, topics) VALUES ('traffic', NULL, '["*"]');

-- What each Parquet file under reports/ was made from.
CREATE TABLE reports (
    name    TEXT NOT NULL,
    day     TEXT NOT NULL,
    inputs  TEXT NOT NULL,
    code    TEXT,
    partial INTEGER NOT NULL,
    rows    INTEGER NOT NULL,
    made_ns INTEGER NOT NULL,
    topics  TEXT NOT NULL DEFAULT '["*"]',  -- JSON: the patterns that its rollup read
    sha256  TEXT,           -- NULL while the file is being replaced
    reach   TEXT NOT NULL,  -- JSON: the last seq that it counts, by store
    PRIMARY KEY (name, day)
) WITHOUT ROWID;
