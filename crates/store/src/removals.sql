-- Format 7.

-- The outputs in mirrors that a later result has removed. A client that has fetched one is to remove it too, whereas a
-- file that is merely missing here may be the client's only copy.
CREATE TABLE removals (path TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
