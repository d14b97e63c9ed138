-- Format 1. Times are Unix seconds on the submitter's clock.

CREATE TABLE hosts (
    id INTEGER PRIMARY KEY,
    -- How it is reached, as JSON, then the submitter's name where that matters. A host is the same
    -- host whatever a sweep calls it.
    access TEXT NOT NULL,
    submitter TEXT NOT NULL,
    name TEXT NOT NULL,
    -- From here on, what was measured at the last contact. `seen` is NULL if there has been none.
    cores INTEGER NOT NULL DEFAULT 1,
    usable_cpus INTEGER NOT NULL DEFAULT 1,
    memory INTEGER,
    speed REAL NOT NULL DEFAULT 1,
    busy_since_boot REAL,
    launch REAL NOT NULL DEFAULT 0,
    seen REAL,
    UNIQUE (access, submitter)
) STRICT;

-- Owner usage of an average CPU, during the `seconds` that end at `end`.
CREATE TABLE samples (
    host INTEGER NOT NULL REFERENCES hosts,
    end REAL NOT NULL,
    seconds REAL NOT NULL,
    busy REAL NOT NULL,
    jobs REAL NOT NULL,
    job_seconds REAL NOT NULL,
    job_squares REAL NOT NULL,
    -- From other monitoring, and not from the agent.
    imported INTEGER NOT NULL,
    PRIMARY KEY (host, end)
) STRICT, WITHOUT ROWID;

-- Time that a server has been asked about, whether or not it had anything.
CREATE TABLE asked (
    host INTEGER NOT NULL REFERENCES hosts,
    source TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    PRIMARY KEY (host, source, start)
) STRICT, WITHOUT ROWID;

-- Folders on hosts that wait for `gleaner clean`.
CREATE TABLE kept (
    host INTEGER NOT NULL REFERENCES hosts,
    folder TEXT NOT NULL,
    PRIMARY KEY (host, folder)
) STRICT, WITHOUT ROWID;
