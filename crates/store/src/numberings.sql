-- The ids of a sweep's tasks, once an edit has reordered or dropped some. With no row, each id is its task's ordinal.
CREATE TABLE numberings (
    sweep INTEGER PRIMARY KEY REFERENCES sweeps ON DELETE CASCADE,
    -- How many ids no task has any more.
    dropped INTEGER NOT NULL,
    -- A JSON list of pairs, in the order of the sweep's files: a task's id, and how many consecutive ids follow from it.
    runs TEXT NOT NULL
) STRICT;
-- Earlier formats renumbered instead, and set the `task` of a dropped task's attempts and assignments to NULL.
