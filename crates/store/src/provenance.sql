-- Format 3. Results are no longer replaced, so that a finished sweep's table stays as it was.

ALTER TABLE results RENAME TO results_of_format_2;

-- Every success of a task, by the hash of its identity. Those of format 2 have negative ids.
CREATE TABLE results (
    id INTEGER PRIMARY KEY,
    task BLOB NOT NULL,
    -- The task counts as done by this result. At most one of a task's is current.
    is_current INTEGER NOT NULL,
    name TEXT NOT NULL,
    -- The task's identity without the columns that it does not use, if it has any.
    bare_task BLOB,
    -- Where it came from, if that is known.
    sweep INTEGER,
    attempt INTEGER,
    -- The hash of its inputs' names and contents, which is all that format 2 has of a provenance.
    inputs BLOB NOT NULL,
    -- What it was made from, and what the user has since chosen to keep it for.
    provenance BLOB,
    kept_for BLOB,
    git_commit TEXT,
    host TEXT NOT NULL,
    finished REAL NOT NULL,
    elapsed REAL NOT NULL,
    cpu REAL,
    peak_memory INTEGER,
    -- The ends of its streams, packed here so that they take no inodes.
    stdout TEXT NOT NULL,
    stderr TEXT NOT NULL,
    -- That is not all of its standard output, which is in the `logs` folder.
    has_log INTEGER NOT NULL,
    -- As JSON, the values in its files and its log. It is NULL if `stdout` holds them all, or they have yet to be read.
    reading TEXT,
    -- Its folder on the host, if that holds the only files that it made.
    only_product TEXT,
    -- If it was carried over from another task, the id that it had at first.
    first_id INTEGER
) STRICT;

CREATE INDEX results_by_task ON results (task);
CREATE INDEX results_by_bare_task ON results (bare_task) WHERE bare_task NOT NULL;
CREATE INDEX results_by_only_product ON results (only_product) WHERE only_product NOT NULL;

INSERT INTO results (id, task, is_current, name, inputs, host, finished, elapsed, cpu, peak_memory, stdout, stderr, has_log)
SELECT row_number() OVER (ORDER BY finished) - count(*) OVER () - 1, task, 1, name, inputs, host, finished, elapsed, cpu,
    peak_memory, stdout, stderr, length(CAST(stdout AS BLOB)) > 65536
FROM results_of_format_2;

DROP TABLE results_of_format_2;

-- Format 2 does not say which attempt gave a result, but both took the same CPU time on the same host.
CREATE INDEX results_by_cpu ON results (host, cpu);
UPDATE results
SET sweep = made.sweep, attempt = made.attempt, has_log = made.has_log,
    only_product = iif(made.undeclared NOT NULL AND results.task NOT IN (SELECT task FROM written), made.kept, NULL)
FROM (SELECT * FROM attempts WHERE outcome = 'done' AND (has_log OR undeclared NOT NULL)) AS made
WHERE made.host = results.host AND made.cpu IS results.cpu AND made.stdout = results.stdout
    AND abs(made.exited - made.began - results.elapsed) < 1e-4;
DROP INDEX results_by_cpu;

-- The sweeps of format 2 whose results' values have yet to be read from their files.
CREATE TABLE unread_sweeps (sweep INTEGER PRIMARY KEY REFERENCES sweeps ON DELETE CASCADE) STRICT;
INSERT INTO unread_sweeps SELECT id FROM sweeps;

-- Lists of parts as JSON, each under its hash.
CREATE TABLE provenances (hash BLOB PRIMARY KEY, parts TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- Files that commands name and that tasks have been seen to write, such as logs and databases. Each is a subject as JSON.
CREATE TABLE side_files (subject TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- The files of an input that is a folder or a glob, as JSON, under the input's state.
CREATE TABLE listings (state TEXT PRIMARY KEY, files TEXT NOT NULL) STRICT;

-- What `written` holds of a file: its hash, or its size and time if it stays on a host. NULL for a folder.
ALTER TABLE written ADD COLUMN content TEXT;
-- When its inode last changed, in nanoseconds. While that is the same, the file need not be read.
ALTER TABLE written ADD COLUMN changed INTEGER;
-- The output that it is, or is part of, by its absolute path or glob on the submitter.
ALTER TABLE written ADD COLUMN output TEXT;
-- 0 if it is published, 1 if it is being put in place, and 2 if it is an edit that the user has chosen to keep.
ALTER TABLE written ADD COLUMN stage INTEGER NOT NULL DEFAULT 0;
CREATE INDEX written_by_output ON written (output) WHERE output NOT NULL AND output != path;

-- The task that made it.
ALTER TABLE fingerprints ADD COLUMN task BLOB;

-- The files that were in a sweep's way when it was given --force.
CREATE TABLE replaceable (
    sweep INTEGER NOT NULL,
    path TEXT NOT NULL,
    size INTEGER NOT NULL,
    modified INTEGER NOT NULL,
    PRIMARY KEY (sweep, path)
) STRICT, WITHOUT ROWID;

-- Results whose outputs could not be put in place, and wait in the `parked` folder. As JSON.
CREATE TABLE parked (task BLOB PRIMARY KEY, delivery TEXT NOT NULL) STRICT;

-- Folders that have had tasks, with what stays the same when one is moved. Times of birth are in nanoseconds.
CREATE TABLE folders (path TEXT NOT NULL, inode INTEGER, born INTEGER, UNIQUE (path, inode, born)) STRICT;
INSERT INTO folders (path)
SELECT DISTINCT substr(family, 1, instr(family, char(10)) - 1) FROM families WHERE family != '';
