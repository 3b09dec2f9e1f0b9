-- SQLite's file of the same name explains the columns.

ALTER TABLE causes
    ADD COLUMN signature TEXT NOT NULL DEFAULT '',
    ADD COLUMN seen BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN group_id BIGINT,
    ADD COLUMN group_about TEXT,
    ADD COLUMN grouped_at BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN joined_to BIGINT,
    ADD COLUMN template TEXT;
UPDATE causes SET seen = waiting + sent + review + discarded;

CREATE TABLE former_groups (
    cause BIGINT NOT NULL,
    since BIGINT NOT NULL,
    until BIGINT NOT NULL,
    group_id BIGINT NOT NULL,
    group_about TEXT NOT NULL,
    ended_at BIGINT NOT NULL
);
CREATE INDEX former_groups_by_end ON former_groups (until);

CREATE TABLE error_notes (
    hash BIGINT PRIMARY KEY,
    name TEXT NOT NULL,
    at BIGINT NOT NULL,
    position BIGINT NOT NULL,
    text TEXT,
    letter BIGINT,
    revision BIGINT
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_limit = 2000);
CREATE INDEX error_notes_by_position ON error_notes (position);
