-- From x-schedule-key.
ALTER TABLE scheduled ADD COLUMN key TEXT;
CREATE UNIQUE INDEX scheduled_by_key ON scheduled (key, exchange) WHERE key IS NOT NULL;

-- On the next occurrence of a recurring message, until it is claimed: its name, and in JSON its time and definition.
ALTER TABLE scheduled ADD COLUMN recurring TEXT;
ALTER TABLE scheduled ADD COLUMN occurrence TEXT;
CREATE UNIQUE INDEX scheduled_by_recurring ON scheduled (recurring, exchange) WHERE recurring IS NOT NULL;

-- How far the queue of each exchange's twin has been read, and by whom.
CREATE TABLE scheduled_twins (
    exchange INTEGER PRIMARY KEY,
    -- The one consumer whose batches are stored.
    taker INTEGER NOT NULL DEFAULT 0,
    -- Until then it is subscribing, and no other may.
    subscribing_until INTEGER NOT NULL DEFAULT 0,
    -- All that the broker had confirmed before this time is stored and acknowledged.
    caught_up INTEGER NOT NULL DEFAULT 0,
    missed_cancels INTEGER NOT NULL DEFAULT 0
) STRICT;
