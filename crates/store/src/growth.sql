-- Format 8. A sweep's tasks may also be deferred or skipped.

-- What the last whole run of a growing sweep's files has found out, from which forecasts guess at the next.
CREATE TABLE past_findings (files TEXT PRIMARY KEY, findings TEXT NOT NULL) STRICT;
