-- Format 1.

-- A sample of what each program's tasks took, from which its next sweep is forecast.
CREATE TABLE costs (
    id INTEGER PRIMARY KEY,
    -- The command as it was written, and the folder that it is relative to.
    folder TEXT NOT NULL,
    command TEXT NOT NULL,
    -- The program's own file where the submitter has it, and that file's size and time.
    script TEXT,
    version TEXT NOT NULL,
    finished REAL NOT NULL,
    -- A JSON list of names and values.
    params TEXT NOT NULL,
    host TEXT NOT NULL,
    speed REAL NOT NULL,
    stated REAL NOT NULL,
    had_unit INTEGER NOT NULL,
    -- Seconds without owners, and the part of them that needed no CPU.
    idle REAL NOT NULL,
    waiting REAL NOT NULL
) STRICT;
CREATE INDEX costs_by_command ON costs (command, folder);
CREATE INDEX costs_by_script ON costs (script) WHERE script IS NOT NULL;
CREATE INDEX costs_by_age ON costs (finished);

-- Each run's first forecast, beside what happened. Times are seconds after `began`.
CREATE TABLE forecasts (
    id INTEGER PRIMARY KEY,
    began REAL NOT NULL,
    command TEXT NOT NULL,
    tasks INTEGER NOT NULL,
    made REAL NOT NULL,
    p10 REAL NOT NULL,
    p50 REAL NOT NULL,
    p90 REAL NOT NULL,
    -- NULL unless every task succeeded.
    elapsed REAL
) STRICT;
