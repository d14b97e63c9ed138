-- Format 1. Times are Unix seconds on the submitter's clock.

CREATE TABLE hosts (
    id INTEGER PRIMARY KEY,
    -- How it is reached, as JSON, then the submitter's name where that matters. A host is the same
    -- host whatever a sweep calls it.
    access TEXT NOT NULL,
    submitter TEXT NOT NULL,
    name TEXT NOT NULL,
    cores INTEGER NOT NULL,
    usable_cpus INTEGER NOT NULL,
    memory INTEGER,
    speed REAL NOT NULL,
    busy_since_boot REAL,
    launch REAL NOT NULL,
    seen REAL NOT NULL,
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
    PRIMARY KEY (host, end)
) STRICT, WITHOUT ROWID;

-- Tasks that have succeeded, by the hash of their identity.
CREATE TABLE results (
    task BLOB PRIMARY KEY,
    name TEXT NOT NULL,
    -- The hash of its inputs' names and contents.
    inputs BLOB NOT NULL,
    host TEXT NOT NULL,
    finished REAL NOT NULL,
    elapsed REAL NOT NULL,
    cpu REAL,
    peak_memory INTEGER,
    -- The ends of its streams, packed here so that they take no inodes.
    stdout TEXT NOT NULL,
    stderr TEXT NOT NULL
) STRICT;

-- Files that gleaner put in place, and so may replace. One that stays on a host is `disk:path`.
CREATE TABLE written (
    path TEXT NOT NULL,
    size INTEGER NOT NULL,
    -- Nanoseconds.
    modified INTEGER NOT NULL,
    task BLOB NOT NULL,
    PRIMARY KEY (path, size, modified, task)
) STRICT, WITHOUT ROWID;
CREATE INDEX written_by_task ON written (task);

-- Folders on hosts that wait for `gleaner clean`.
CREATE TABLE kept (
    host INTEGER NOT NULL REFERENCES hosts,
    folder TEXT NOT NULL,
    PRIMARY KEY (host, folder)
) STRICT, WITHOUT ROWID;
