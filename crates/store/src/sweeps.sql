-- Format 2. Times are Unix seconds, and a task is its position in its sweep.

-- It tells this store's agents and folders on a host from another's.
CREATE TABLE identity (name TEXT NOT NULL, last_forgotten INTEGER NOT NULL) STRICT;
INSERT INTO identity VALUES (lower(hex(randomblob(4))), 0);

CREATE TABLE sweeps (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    is_over INTEGER NOT NULL,
    -- As JSON: its settings, and how it has fared.
    record TEXT NOT NULL
) STRICT;
CREATE INDEX sweeps_by_name ON sweeps (name);

-- The folder and the parameters' names of all tasks that were ever submitted. The empty one stands for any.
CREATE TABLE families (family TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
INSERT INTO families SELECT '' FROM results LIMIT 1;

-- The large parts of a sweep, which seldom change.
CREATE TABLE descriptions (
    sweep INTEGER PRIMARY KEY REFERENCES sweeps ON DELETE CASCADE,
    -- As JSON: what it was made from, the submitter's variables, and the snapshot of its inputs.
    source TEXT NOT NULL,
    environment TEXT NOT NULL,
    snapshot TEXT NOT NULL
) STRICT;

CREATE TABLE standings (
    sweep INTEGER PRIMARY KEY REFERENCES sweeps ON DELETE CASCADE,
    -- Runs of equal standings. Attempts after `last_attempt` have to be applied to them.
    tasks TEXT NOT NULL,
    last_attempt INTEGER NOT NULL
) STRICT;

-- Attempts that a host may hold.
CREATE TABLE tickets (
    attempt INTEGER PRIMARY KEY,
    sweep INTEGER NOT NULL,
    task INTEGER,
    host TEXT NOT NULL,
    slots INTEGER NOT NULL
) STRICT;

-- Counted resources that attempts may hold, as JSON. One can outlast its ticket and its sweep.
CREATE TABLE grants (
    attempt INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    host TEXT NOT NULL,
    counts TEXT NOT NULL,
    lease REAL NOT NULL,
    closed REAL
) STRICT;

-- Each host's system and GPUs, as JSON.
CREATE TABLE platforms (host INTEGER PRIMARY KEY REFERENCES hosts ON DELETE CASCADE, platform TEXT NOT NULL) STRICT;

-- Attempts that have ended, in that order.
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sweep INTEGER NOT NULL REFERENCES sweeps ON DELETE CASCADE,
    -- NULL if the sweep no longer has that task.
    task INTEGER,
    attempt INTEGER NOT NULL,
    host TEXT NOT NULL,
    slots INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    is_copy INTEGER NOT NULL,
    -- It got its slot, had its inputs and began, exited, and had been collected.
    wanted REAL NOT NULL,
    began REAL NOT NULL,
    exited REAL NOT NULL,
    closed REAL NOT NULL,
    yielded REAL,
    cpu REAL,
    peak_memory INTEGER,
    exit_code INTEGER,
    reason TEXT,
    -- Its folder on the host, and a JSON list of the undeclared files there.
    kept TEXT,
    undeclared TEXT,
    -- The ends of its streams, and their whole lengths.
    stdout TEXT NOT NULL,
    stderr TEXT NOT NULL,
    stdout_length INTEGER NOT NULL,
    stderr_length INTEGER NOT NULL,
    -- All of its standard output is in the `logs` folder.
    has_log INTEGER NOT NULL
) STRICT;
CREATE INDEX attempts_by_sweep ON attempts (sweep);
CREATE INDEX attempts_by_task ON attempts (sweep, task);
CREATE INDEX troubled_attempts ON attempts (sweep) WHERE outcome = 'failed' OR undeclared NOT NULL;
CREATE INDEX copied_attempts ON attempts (sweep) WHERE is_copy;

-- The latest of each task, by the hash of its identity.
CREATE TABLE checkpoints (task BLOB PRIMARY KEY, saved TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- The hash of each output that tasks read and that is not downloaded, as it was last made.
CREATE TABLE fingerprints (path TEXT PRIMARY KEY, hash BLOB NOT NULL) STRICT, WITHOUT ROWID;

-- What the user should know, such as that a host was lost.
CREATE TABLE notes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sweep INTEGER NOT NULL REFERENCES sweeps ON DELETE CASCADE,
    at REAL NOT NULL,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX notes_by_sweep ON notes (sweep);

-- Calls to a user's command or webhook that have yet to succeed, as JSON.
CREATE TABLE notifications (id INTEGER PRIMARY KEY, call TEXT NOT NULL) STRICT;

-- Hosts from `gleaner host add`, as JSON, and the names of drained ones.
CREATE TABLE pool (id INTEGER PRIMARY KEY, loan TEXT NOT NULL) STRICT;
CREATE TABLE drained (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- Outputs that stay on a host for other tasks to read, by their absolute path on the submitter, as JSON.
CREATE TABLE intermediates (
    sweep INTEGER NOT NULL REFERENCES sweeps ON DELETE CASCADE,
    path TEXT NOT NULL,
    -- The hash of its task's identity.
    maker BLOB NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (sweep, path)
) STRICT;
CREATE INDEX intermediates_by_maker ON intermediates (sweep, maker);

-- What transfers have shown, by the way in to a host as JSON. The bandwidth is in bytes a second.
CREATE TABLE links (access TEXT PRIMARY KEY, bandwidth REAL NOT NULL, latency REAL NOT NULL) STRICT, WITHOUT ROWID;

-- What is kept only to be drawn.
CREATE TABLE charts (
    sweep INTEGER PRIMARY KEY REFERENCES sweeps ON DELETE CASCADE,
    -- It rises when the sweep's tasks or its plan change.
    revision INTEGER NOT NULL DEFAULT 0,
    -- As JSON: its first forecast's curve, and its first plan.
    curve TEXT,
    plan TEXT
) STRICT;

-- How long the latest pilot jobs of a batch host waited in its queue.
CREATE TABLE waits (
    id INTEGER PRIMARY KEY,
    host INTEGER NOT NULL REFERENCES hosts,
    seconds REAL NOT NULL
) STRICT;
-- Each has a record as JSON.
CREATE TABLE accounts (name TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE reservations (host TEXT NOT NULL, record TEXT NOT NULL) STRICT;
