CREATE TABLE subscriptions (
    name     TEXT PRIMARY KEY,
    settings TEXT NOT NULL,  -- JSON
    origin   TEXT NOT NULL   -- the cursor from which a new multicast consumer starts
);

-- One per subscription or, in multicast, one per consumer.
CREATE TABLE queues (
    id           INTEGER PRIMARY KEY,
    subscription TEXT NOT NULL,
    consumer     TEXT NOT NULL,
    position     INTEGER NOT NULL,
    missed       INTEGER NOT NULL DEFAULT 0,
    told         INTEGER NOT NULL,  -- how many of the missed have been reported as a gap
    seen_ns      INTEGER NOT NULL
);

-- Arrays of subscriptions.queue.PARKED records.
CREATE TABLE parked_keys (
    queue INTEGER PRIMARY KEY,
    keys  BLOB NOT NULL
);

-- Unsettled messages, as arrays of subscriptions.queue.ENTRY records that share a token.
-- Their `due` is in seconds after saved_ns.
CREATE TABLE entries (
    queue    INTEGER NOT NULL,
    token    INTEGER NOT NULL,
    saved_ns INTEGER NOT NULL,
    entries  BLOB NOT NULL,
    PRIMARY KEY (queue, token)
);
