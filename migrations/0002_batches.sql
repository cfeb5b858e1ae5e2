-- Shared by the runs that one `launch --each` started.
ALTER TABLE runs ADD COLUMN batch TEXT;
CREATE INDEX runs_by_batch ON runs (batch) WHERE batch IS NOT NULL;
