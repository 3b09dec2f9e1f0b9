-- SQLite's file of the same name explains the columns.

ALTER TABLE letters ADD COLUMN checksum BIGINT NOT NULL DEFAULT 0;
ALTER TABLE letters ADD COLUMN original_checksum BIGINT;
ALTER TABLE letters ADD COLUMN damage TEXT;
ALTER TABLE letters ADD COLUMN edit_revision BIGINT NOT NULL DEFAULT 0;

ALTER TABLE scheduled ADD COLUMN checksum BIGINT NOT NULL DEFAULT 0;

UPDATE audit SET actor = '(user) ' || actor WHERE actor LIKE '(%' AND actor <> '(retention)';
UPDATE replays SET actor = '(user) ' || actor, job = replace(job, '"user":"(', '"user":"(user) (')
    WHERE actor LIKE '(%';
