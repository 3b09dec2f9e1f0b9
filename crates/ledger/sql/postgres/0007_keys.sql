-- SQLite's file of the same name explains the columns.

ALTER TABLE scheduled ADD COLUMN key TEXT COLLATE "C", ADD COLUMN recurring TEXT COLLATE "C", ADD COLUMN occurrence TEXT;
CREATE UNIQUE INDEX scheduled_by_key ON scheduled (key, exchange) WHERE key IS NOT NULL;
CREATE UNIQUE INDEX scheduled_by_recurring ON scheduled (recurring, exchange) WHERE recurring IS NOT NULL;

CREATE TABLE scheduled_twins (
    exchange BIGINT PRIMARY KEY,
    taker BIGINT NOT NULL DEFAULT 0,
    subscribing_until BIGINT NOT NULL DEFAULT 0,
    caught_up BIGINT NOT NULL DEFAULT 0,
    missed_cancels BIGINT NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
