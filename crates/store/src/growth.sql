-- Format 8. A sweep's tasks may also be deferred or skipped.

-- What the last whole run of a growing sweep's files has found out, from which forecasts guess at the next.
CREATE TABLE past_findings (files TEXT PRIMARY KEY, findings TEXT NOT NULL) STRICT;

-- The tasks that write files and that some run has grown by, with the hash of the sweep's `files`. What such a task wrote
-- is no input of a later run that has grown otherwise.
CREATE TABLE grown_tasks (files BLOB, task BLOB, PRIMARY KEY (files, task)) STRICT, WITHOUT ROWID;
