-- SQLite's file of the same name explains the columns.

CREATE TABLE scheduled_exchanges (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    vhost TEXT NOT NULL,
    name TEXT NOT NULL,
    count BIGINT NOT NULL DEFAULT 0,
    UNIQUE (vhost, name)
) WITH (fillfactor = 50);

-- Every row is deleted in the end, so vacuuming goes by a number of dead rows and not by a share of the backlog.
-- The spare room lets a claim change a row in its page, without touching an index.
CREATE TABLE scheduled (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    exchange BIGINT NOT NULL,
    due BIGINT NOT NULL,
    claimed_until BIGINT NOT NULL DEFAULT 0,
    refusals BIGINT NOT NULL DEFAULT 0,
    send BIGINT NOT NULL,
    size BIGINT NOT NULL,
    message_id TEXT,
    routing_key BYTEA NOT NULL,
    properties BYTEA NOT NULL,
    body BYTEA NOT NULL
) WITH (
    fillfactor = 85,
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 0,
    toast.autovacuum_vacuum_scale_factor = 0.01
);
CREATE INDEX scheduled_by_due ON scheduled (exchange, due, id);
CREATE INDEX scheduled_by_message_id ON scheduled (exchange, message_id, due, id) WHERE message_id IS NOT NULL;

CREATE TABLE scheduled_receipts (
    exchange BIGINT NOT NULL,
    taker BIGINT NOT NULL,
    batch BIGINT NOT NULL,
    at BIGINT NOT NULL,
    receipts BYTEA NOT NULL,
    PRIMARY KEY (exchange, taker, batch)
);
