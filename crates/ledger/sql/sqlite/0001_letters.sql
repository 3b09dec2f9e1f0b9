-- Times are Unix milliseconds by the ledger's clock.

-- One row.
CREATE TABLE counters (
    -- Rises with each transaction that changes letters.
    revision INTEGER NOT NULL,
    last_letter INTEGER NOT NULL
) STRICT;
INSERT INTO counters VALUES (0, 0);

-- A cause has a row for each queue that its letters were taken from. The counts change with the letters, so that
-- groups, sizes and metrics never count rows.
CREATE TABLE causes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    vhost TEXT NOT NULL,
    -- Empty if the source is unknown.
    queue TEXT NOT NULL,
    reason TEXT NOT NULL,
    text TEXT NOT NULL,
    taken_from TEXT NOT NULL,
    -- Empty if its letters had a route.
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
    UNIQUE (vhost, queue, reason, text, taken_from, unrouted)
) STRICT;

CREATE TABLE letters (
    id INTEGER PRIMARY KEY,
    cause INTEGER NOT NULL,
    -- 0 waiting, 1 sent, 2 review, 3 discarded.
    state INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    died_at INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    vhost TEXT NOT NULL,
    -- When the dispatcher should next look at it: the time of its send, or the end of a claim on that.
    due INTEGER,
    error TEXT,
    problem TEXT,
    -- As the source queue received the message.
    exchange BLOB,
    routing_key BLOB NOT NULL,
    message_id TEXT,
    framework TEXT,
    size INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    replays INTEGER NOT NULL,
    deaths INTEGER NOT NULL,
    events INTEGER NOT NULL,
    -- 1 the source is vouched for, 2 edited, 4 imported, 8 claimed, 16 its only death is in no event.
    flags INTEGER NOT NULL,
    fingerprint INTEGER NOT NULL,
    repeat_of INTEGER,
    -- The send that is planned or has not come back, in JSON.
    send TEXT,
    -- The id of the latest send that came back.
    answered INTEGER
) STRICT;
CREATE INDEX letters_by_cause ON letters (cause, state, id, died_at, revision);
CREATE INDEX letters_by_due ON letters (vhost, due) WHERE due IS NOT NULL;

-- Apart from the letters, so that a change of state rewrites no body.
CREATE TABLE messages (
    letter INTEGER PRIMARY KEY,
    exchange BLOB NOT NULL,
    routing_key BLOB NOT NULL,
    properties BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;

-- A message as it was before its first edit.
CREATE TABLE originals (
    letter INTEGER PRIMARY KEY,
    exchange BLOB NOT NULL,
    routing_key BLOB NOT NULL,
    properties BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;

CREATE TABLE events (
    letter INTEGER NOT NULL,
    number INTEGER NOT NULL,
    -- JSON.
    event TEXT NOT NULL,
    PRIMARY KEY (letter, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE activity (
    minute INTEGER NOT NULL,
    cause INTEGER NOT NULL,
    deaths INTEGER NOT NULL,
    retries INTEGER NOT NULL,
    replays INTEGER NOT NULL,
    PRIMARY KEY (minute, cause)
) STRICT, WITHOUT ROWID;

CREATE TABLE replays (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    is_open INTEGER NOT NULL,
    actor TEXT NOT NULL,
    -- Both JSON.
    job TEXT NOT NULL,
    selection TEXT NOT NULL
) STRICT;
CREATE INDEX open_replays ON replays (id) WHERE is_open = 1;

CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    count INTEGER NOT NULL
) STRICT;

CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    text TEXT NOT NULL
) STRICT;

CREATE TABLE leases (
    name TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    until INTEGER NOT NULL
) STRICT;
