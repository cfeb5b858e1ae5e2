-- Times named t_us are microseconds since the run was submitted, by the host's clock.

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uuid TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    issue TEXT,
    host TEXT NOT NULL,
    -- JSON: how the host was reached.
    address TEXT NOT NULL,
    created_at TEXT NOT NULL,
    resumed_from INTEGER REFERENCES runs,
    state TEXT NOT NULL DEFAULT 'queued',
    reason TEXT,
    -- The event that set the state.
    state_seq INTEGER NOT NULL DEFAULT 0,
    -- How much of the host's journal is stored here.
    cursor_seq INTEGER NOT NULL DEFAULT 0,
    cursor_offset INTEGER NOT NULL DEFAULT 0,
    verdict TEXT,
    -- The last state_seq that the notify command was run for.
    notified_seq INTEGER NOT NULL DEFAULT -1,
    cleaned INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX runs_by_issue ON runs (issue);
CREATE INDEX runs_by_origin ON runs (resumed_from) WHERE resumed_from IS NOT NULL;
CREATE INDEX runs_unjudged ON runs (id) WHERE verdict IS NULL;

CREATE TABLE plans (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    source TEXT NOT NULL,
    -- JSON: the command line's --var, --variant and --case.
    overrides TEXT NOT NULL,
    -- JSON: the resolved plan, with the rules of the latest judgement.
    resolved TEXT NOT NULL,
    -- JSON: the baselines from folders and manifests, as they were at launch.
    baselines TEXT NOT NULL
) STRICT;

-- Each record of a journal is one row of events, logs or gpu_samples.
CREATE TABLE events (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    t_us INTEGER NOT NULL,
    kind TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (run, seq)
) STRICT;

CREATE TABLE logs (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    t_us INTEGER NOT NULL,
    process INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (run, seq)
) STRICT;
CREATE INDEX logs_by_process ON logs (run, process, t_us);

-- Memory figures are the highest of the interval that ends at t_us.
CREATE TABLE gpu_samples (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    t_us INTEGER NOT NULL,
    gpu INTEGER NOT NULL,
    used_mib INTEGER,
    own_mib INTEGER,
    util_pct INTEGER,
    power_w REAL,
    temp_c INTEGER,
    sm_mhz INTEGER,
    mem_mhz INTEGER,
    throttle INTEGER,
    PRIMARY KEY (run, seq)
) STRICT, WITHOUT ROWID;

-- A recheck adds a row, so earlier verdicts stay.
CREATE TABLE judgements (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    judged_at TEXT NOT NULL,
    verdict TEXT NOT NULL,
    -- JSON: the run as `results --json` prints it.
    result TEXT NOT NULL
) STRICT;
CREATE INDEX judgements_by_run ON judgements (run);

CREATE TABLE notes (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    created_at TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX notes_by_run ON notes (run);

-- What each host last said is still stopped.
CREATE TABLE debts (
    host TEXT NOT NULL,
    id TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (host, id)
) STRICT;
