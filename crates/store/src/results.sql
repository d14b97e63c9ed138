-- Format 1.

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
