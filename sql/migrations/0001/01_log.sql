-- One row: who this bus is, and how far the counters below are up to date.
CREATE TABLE bus (
    id          TEXT NOT NULL,
    id_salt     INTEGER NOT NULL,
    counted_seq INTEGER NOT NULL DEFAULT 0,
    latest_ns   INTEGER NOT NULL DEFAULT 0,
    day         TEXT,
    day_end_ns  INTEGER
);
INSERT INTO bus (id, id_salt) VALUES (lower(hex(randomblob(8))), abs(random() >> 2));

-- The present epoch is the newest. A restore starts one, and earlier epochs count only up to
-- the seq where it began.
CREATE TABLE epochs (
    position  INTEGER PRIMARY KEY,
    id        INTEGER NOT NULL UNIQUE,
    after_seq INTEGER NOT NULL
);
INSERT INTO epochs (id, after_seq) VALUES (1, 0);

-- One row per commit, until all its messages are in files.
CREATE TABLE journal (
    last_seq INTEGER PRIMARY KEY,
    checksum BLOB NOT NULL,  -- XXH3-64 of the header and the body
    header   BLOB NOT NULL,
    body     BLOB,           -- an Arrow record batch; NULL if it is in the file journal/<segment>
    segment  INTEGER,
    start    INTEGER,
    size     INTEGER
);

CREATE TABLE stores (
    id        INTEGER PRIMARY KEY,
    name      TEXT NOT NULL UNIQUE,
    rule      TEXT,           -- the configured name that made it; NULL for an automatic store
    limits    TEXT NOT NULL,  -- JSON, kept so that it outlives its configuration
    floor_seq INTEGER NOT NULL DEFAULT 0,
    count     INTEGER NOT NULL DEFAULT 0,
    bytes     INTEGER NOT NULL DEFAULT 0
);

-- Counters as of bus.counted_seq. Later blocks of the journal are added at start.
CREATE TABLE topics (
    id              INTEGER PRIMARY KEY,
    name            TEXT NOT NULL,
    store           INTEGER NOT NULL DEFAULT 0,
    count           INTEGER NOT NULL DEFAULT 0,
    bytes           INTEGER NOT NULL DEFAULT 0,
    last_topic_seq  INTEGER NOT NULL DEFAULT 0,
    last_seq        INTEGER NOT NULL DEFAULT 0,
    last_receive_ns INTEGER NOT NULL DEFAULT 0,
    lost_seq        INTEGER NOT NULL DEFAULT 0,  -- the highest seq that was removed
    lost_ns         INTEGER NOT NULL DEFAULT 0   -- no removed message was received later
);

-- A row with a count of 0 names a file that is being made or deleted. Start-up deletes both.
CREATE TABLE files (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    store         INTEGER NOT NULL,
    day           TEXT NOT NULL,
    number        INTEGER NOT NULL,
    count         INTEGER NOT NULL DEFAULT 0,
    bytes         INTEGER NOT NULL DEFAULT 0,
    payload_bytes INTEGER NOT NULL DEFAULT 0,
    first_seq     INTEGER NOT NULL DEFAULT 0,
    last_seq      INTEGER NOT NULL DEFAULT 0,
    first_ns      INTEGER NOT NULL DEFAULT 0,
    last_ns       INTEGER NOT NULL DEFAULT 0,
    envelope_bytes INTEGER NOT NULL DEFAULT 0,
    sha256        TEXT,  -- set when it is sealed
    damage        TEXT
);

-- What each file holds of each topic, as an array of log.tally.TALLY records.
CREATE TABLE file_tallies (
    file  INTEGER PRIMARY KEY,
    tally BLOB NOT NULL
);

-- The highest number that a store has given to a file of a day, so that no name is used twice.
CREATE TABLE file_numbers (
    store  INTEGER NOT NULL,
    day    TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (store, day)
) WITHOUT ROWID;

-- The topics that lost messages of a day to retention, one bit per topic id.
CREATE TABLE thinned (
    day    TEXT PRIMARY KEY,
    topics BLOB NOT NULL
);

-- Erasures that have begun, so that a crash cannot leave one half done. The request may itself
-- name what is erased, so it is blanked before the state is rewritten.
CREATE TABLE erasures (
    id          INTEGER PRIMARY KEY,
    through_seq INTEGER NOT NULL,
    request     TEXT
);

-- The latest answers to each producer, for its retries.
CREATE TABLE producers (
    name       TEXT NOT NULL,
    batch      INTEGER NOT NULL,
    receive_ns INTEGER NOT NULL,
    outcome    BLOB NOT NULL,
    PRIMARY KEY (name, batch)
) WITHOUT ROWID;

-- Users' ids within the deduplication window, as of bus.counted_seq. Old ones go by generations.
CREATE TABLE id_generations (
    number    INTEGER PRIMARY KEY,
    latest_ns INTEGER NOT NULL
);

-- A record is five little-endian 64-bit integers: two of the XXH3-128 of `<topic id>:<id>`, seeded
-- with bus.id_salt, then the message's seq, topic_seq and receive_ns.
CREATE TABLE ids (
    generation INTEGER NOT NULL,
    bucket     INTEGER NOT NULL,  -- the low 14 bits of each record's first integer
    records    BLOB NOT NULL
);
CREATE INDEX ids_by_bucket ON ids (generation, bucket);
