-- A random name for this store. It goes into archives, so that runs from different stores are kept apart.
CREATE TABLE identity (name TEXT NOT NULL) STRICT;
INSERT INTO identity VALUES (lower(hex(randomblob(4))));

-- For a run that came in an archive, the name of the store that it was launched from. It has no host to go back to.
ALTER TABLE runs ADD COLUMN sender TEXT;
ALTER TABLE batch_hosts ADD COLUMN sender TEXT;

CREATE TABLE imports (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    -- JSON: what its sender had made of it, and the runs that it cites.
    json TEXT NOT NULL
) STRICT;

-- JSON: what the plan's scorers printed, for whoever imports the run. Null in a judgement from before this column.
ALTER TABLE judgements ADD COLUMN scored TEXT;

-- Runs that were removed here while their host still had a copy, so that `host clean` deletes that too.
CREATE TABLE removed_runs (
    uuid TEXT PRIMARY KEY,
    host TEXT NOT NULL,
    journal_bytes INTEGER NOT NULL
) STRICT;
