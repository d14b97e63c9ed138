
-- For a task that ran in a project, its command as JSON, by which a corrected command knows what it replaces.
ALTER TABLE results ADD COLUMN step TEXT;
