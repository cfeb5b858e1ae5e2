-- Each host that a `launch --each` was for, written before any is contacted, so that one without a run is not forgotten.
CREATE TABLE batch_hosts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    batch TEXT NOT NULL,
    host TEXT NOT NULL,
    plan TEXT NOT NULL,
    issue TEXT,
    -- The newest run when the launch began, or 0.
    after_run INTEGER NOT NULL,
    -- JSON: why the host gave no run, once that is known.
    error TEXT,
    UNIQUE (batch, host)
) STRICT;
