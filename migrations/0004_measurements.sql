-- What was measured of outputs, kept so that judging a run again decodes nothing. Any row may be deleted.
CREATE TABLE measurements (
    -- The medium, the digests of the files, and the settings.
    key TEXT NOT NULL,
    -- Of the code that measured.
    version INTEGER NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (key, version)
) STRICT, WITHOUT ROWID;

-- JSON: the reason for each verdict in `result`. Null in a judgement from before this column.
ALTER TABLE judgements ADD COLUMN reasons TEXT;
