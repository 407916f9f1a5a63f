-- One row: how many transactions there have been, to compare with state.witness.
CREATE TABLE commits (count INTEGER NOT NULL);
INSERT INTO commits (count) VALUES (0);
