
-- For a task that ran in a project, its command as JSON, by which a corrected command knows what it replaces.
ALTER TABLE results ADD COLUMN step TEXT;
-- The result was found to be out of date, or wrong. Its files may still be in place.
ALTER TABLE results ADD COLUMN is_given_up INTEGER NOT NULL DEFAULT 0;
