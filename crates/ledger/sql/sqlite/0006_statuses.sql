-- These two are the same on every row of a group. The status is JSON, and null until somebody sets one.
ALTER TABLE causes ADD COLUMN status TEXT;
ALTER TABLE causes ADD COLUMN note TEXT;
-- The letters that counted toward a `rate` alert.
ALTER TABLE causes ADD COLUMN new_letters INTEGER NOT NULL DEFAULT 0;
CREATE INDEX causes_by_group ON causes (group_id);

-- Those of the deaths that were a letter's first.
ALTER TABLE activity ADD COLUMN letters INTEGER NOT NULL DEFAULT 0;
UPDATE activity SET letters = deaths - retries - replays WHERE deaths > retries + replays;

CREATE TABLE cause_events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- The first row of its group at the time.
    cause INTEGER NOT NULL,
    at INTEGER NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    detail TEXT NOT NULL
) STRICT;
CREATE INDEX cause_events_by_cause ON cause_events (cause, id);
