-- Divisible loads. Attempts can now end as 'chunkdone'.

-- What is finished of each split that has no result yet, as JSON, by its task's identity.
CREATE TABLE splits (task BLOB PRIMARY KEY, ledger TEXT NOT NULL) STRICT;

-- The part of its task that an attempt does, as JSON, if that is a split.
ALTER TABLE assignments ADD COLUMN chunk TEXT;
ALTER TABLE attempts ADD COLUMN chunk TEXT;

-- For a split, as JSON: what its chunks were made from, where that is not the result's own host and provenance.
ALTER TABLE results ADD COLUMN contributions TEXT;
