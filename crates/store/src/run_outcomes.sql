-- A past run may not have finished. Its outcome is 'finished', 'timed-out' or 'failed'.

ALTER TABLE costs ADD COLUMN outcome TEXT NOT NULL DEFAULT 'finished';
