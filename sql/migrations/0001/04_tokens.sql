-- A token is kept as its SHA-256. A revoked one stays, so that even an open bus refuses it.
CREATE TABLE tokens (
    digest BLOB PRIMARY KEY,
    name TEXT NOT NULL,
    grants TEXT NOT NULL,
    created_ns INTEGER NOT NULL,
    revoked_ns INTEGER
);
CREATE UNIQUE INDEX live_tokens ON tokens (name) WHERE revoked_ns IS NULL;
