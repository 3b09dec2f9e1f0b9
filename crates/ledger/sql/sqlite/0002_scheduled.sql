-- The exchanges that messages wait for. The count changes with them, so that metrics never count rows.
CREATE TABLE scheduled_exchanges (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    vhost TEXT NOT NULL,
    name TEXT NOT NULL,
    count INTEGER NOT NULL DEFAULT 0,
    UNIQUE (vhost, name)
) STRICT;

CREATE TABLE scheduled (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    exchange INTEGER NOT NULL,
    due INTEGER NOT NULL,
    -- Until then a desk is sending it.
    claimed_until INTEGER NOT NULL DEFAULT 0,
    refusals INTEGER NOT NULL DEFAULT 0,
    send INTEGER NOT NULL,
    size INTEGER NOT NULL,
    message_id TEXT,
    routing_key BLOB NOT NULL,
    properties BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;
CREATE INDEX scheduled_by_due ON scheduled (exchange, due, id);
CREATE INDEX scheduled_by_message_id ON scheduled (exchange, message_id, due, id) WHERE message_id IS NOT NULL;

-- The last few batches that each consumer has stored, whose acknowledgement may not have reached the broker.
CREATE TABLE scheduled_receipts (
    exchange INTEGER NOT NULL,
    taker INTEGER NOT NULL,
    batch INTEGER NOT NULL,
    at INTEGER NOT NULL,
    -- For each message with a message_id: 16 bytes of its SHA-256, and its send as 8 bytes, big-endian.
    receipts BLOB NOT NULL,
    PRIMARY KEY (exchange, taker, batch)
) STRICT;
