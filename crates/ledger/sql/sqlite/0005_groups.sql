-- The letters of existing causes get their signatures right after this step.

-- A cause now has a row for each signature, and several rows make a group. Letters stay in their rows when the groups
-- change. The table is made anew, because its key gains a column.
ALTER TABLE causes RENAME TO old_causes;
CREATE TABLE causes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    vhost TEXT NOT NULL,
    queue TEXT NOT NULL,
    reason TEXT NOT NULL,
    text TEXT NOT NULL,
    taken_from TEXT NOT NULL,
    unrouted TEXT NOT NULL,
    first_seen INTEGER NOT NULL,
    last_seen INTEGER NOT NULL,
    waiting INTEGER NOT NULL DEFAULT 0,
    sent INTEGER NOT NULL DEFAULT 0,
    review INTEGER NOT NULL DEFAULT 0,
    discarded INTEGER NOT NULL DEFAULT 0,
    deaths INTEGER NOT NULL DEFAULT 0,
    retries INTEGER NOT NULL DEFAULT 0,
    replays INTEGER NOT NULL DEFAULT 0,
    -- The masked message and the application's frames. Empty if its letters have no error.
    signature TEXT NOT NULL DEFAULT '',
    -- How many letters it has ever had.
    seen INTEGER NOT NULL DEFAULT 0,
    -- Its group: the id of that group's first row, and its text and origin in JSON. Null until it is first grouped.
    group_id INTEGER,
    group_about TEXT,
    -- The revision since which those two hold.
    grouped_at INTEGER NOT NULL DEFAULT 0,
    -- A row whose group it shares, whatever their signatures say.
    joined_to INTEGER,
    -- In JSON, on one row of a group that has all the rows that it may have.
    template TEXT
) STRICT;
INSERT INTO sqlite_sequence SELECT 'causes', seq FROM sqlite_sequence WHERE name = 'old_causes';
INSERT INTO causes SELECT *, '', waiting + sent + review + discarded, NULL, NULL, 0, NULL, NULL FROM old_causes;
DROP TABLE old_causes;
CREATE INDEX causes_by_text ON causes (vhost, queue, text);

-- The group that a row was in from one revision up to another, for the plans that were made then.
CREATE TABLE former_groups (
    cause INTEGER NOT NULL,
    since INTEGER NOT NULL,
    until INTEGER NOT NULL,
    group_id INTEGER NOT NULL,
    group_about TEXT NOT NULL,
    ended_at INTEGER NOT NULL
) STRICT;
CREATE INDEX former_groups_by_end ON former_groups (until);

-- `letters.flags` gains 32: the letter's error is from a note.

-- Error notes that wait for their letters, and letters that wait for their notes.
CREATE TABLE error_notes (
    -- Of the name.
    hash INTEGER PRIMARY KEY,
    -- The virtual host, the queue and the message's id, in JSON. With no id it says that this queue gets notes.
    name TEXT NOT NULL,
    at INTEGER NOT NULL,
    -- Rises by the size of each row, so that the oldest can be dropped without counting.
    position INTEGER NOT NULL,
    text TEXT,
    letter INTEGER,
    -- The letter's, when the rules had dealt with it.
    revision INTEGER
) STRICT;
CREATE INDEX error_notes_by_position ON error_notes (position);
