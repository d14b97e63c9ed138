-- Times in which a host was seen to be of no use. A host's rows neither overlap nor touch.

CREATE TABLE outages (
    host INTEGER NOT NULL REFERENCES hosts,
    start REAL NOT NULL,
    end REAL NOT NULL,
    -- The name of an `OutageCause`.
    cause TEXT NOT NULL,
    PRIMARY KEY (host, end)
) STRICT, WITHOUT ROWID;
