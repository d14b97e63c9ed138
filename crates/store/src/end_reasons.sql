-- Format 4. An attempt has one reason for its end, and a snapshot of a sweep's tasks has the retries that they have used.

-- This is a sentence for users, such as the exit code or the output that was missing.
ALTER TABLE attempts RENAME COLUMN reason TO message;

DROP INDEX troubled_attempts;
ALTER TABLE attempts RENAME COLUMN outcome TO end_reason;
-- The attempt used its task's last try, so the task failed.
ALTER TABLE attempts ADD COLUMN was_last_try INTEGER NOT NULL DEFAULT 0;
UPDATE attempts SET
    was_last_try = end_reason = 'failed',
    end_reason = CASE end_reason
        WHEN 'done' THEN 'succeeded'
        WHEN 'beaten' THEN 'superseded'
        -- Exit code 127 is the only refusal that the earlier formats tell from a failure.
        WHEN 'retried' THEN iif(exit_code = 127, 'refused', 'failed')
        ELSE end_reason
    END;
CREATE INDEX troubled_attempts ON attempts (sweep) WHERE was_last_try OR undeclared NOT NULL;

ALTER TABLE standings RENAME TO task_snapshots;
-- A JSON list of pairs: an open task, and the number of retries that it has used.
ALTER TABLE task_snapshots ADD COLUMN failures TEXT NOT NULL DEFAULT '[]';

ALTER TABLE tickets RENAME TO assignments;
