-- SQLite's file of the same name explains the columns.

ALTER TABLE letters ADD COLUMN checksum BIGINT NOT NULL DEFAULT 0;
ALTER TABLE letters ADD COLUMN original_checksum BIGINT;
ALTER TABLE letters ADD COLUMN damage TEXT;
ALTER TABLE letters ADD COLUMN edit_revision BIGINT NOT NULL DEFAULT 0;

ALTER TABLE scheduled ADD COLUMN checksum BIGINT NOT NULL DEFAULT 0;

-- A desk of an earlier release that is still running then fails to store a message, and leaves it in the broker.
ALTER TABLE letters ALTER COLUMN checksum DROP DEFAULT;
ALTER TABLE scheduled ALTER COLUMN checksum DROP DEFAULT;

UPDATE audit SET actor = '(user) ' || actor WHERE actor LIKE '(%' AND actor <> '(retention)';
UPDATE replays SET actor = '(user) ' || actor, job = replace(job, '"user":"(', '"user":"(user) (')
    WHERE actor LIKE '(%';
