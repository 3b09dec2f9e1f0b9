-- The checksums of existing rows are computed right after this step.

-- Of its message with its origin. It is in this table, so that computing it rewrites no body.
ALTER TABLE letters ADD COLUMN checksum INTEGER NOT NULL DEFAULT 0;
-- Null if it has no row in `originals`.
ALTER TABLE letters ADD COLUMN original_checksum INTEGER;
-- What was found wrong with it. A letter that has any is never sent.
ALTER TABLE letters ADD COLUMN damage TEXT;
-- The revision of its latest edit.
ALTER TABLE letters ADD COLUMN edit_revision INTEGER NOT NULL DEFAULT 0;

-- Of its routing key, properties and body.
ALTER TABLE scheduled ADD COLUMN checksum INTEGER NOT NULL DEFAULT 0;

-- Rises with each commit. Only SQLite has it.
ALTER TABLE counters ADD COLUMN commits INTEGER NOT NULL DEFAULT 0;

-- An actor that begins with a parenthesis now names its kind there. `owner` and `(retention)` stay the desk's own.
UPDATE audit SET actor = '(user) ' || actor WHERE actor LIKE '(%' AND actor <> '(retention)';
UPDATE replays SET actor = '(user) ' || actor, job = replace(job, '"user":"(', '"user":"(user) (')
    WHERE actor LIKE '(%';
