-- While a letter waits: the queue whose turn it waits for. Empty if it is being put back.
ALTER TABLE letters ADD COLUMN lane TEXT NOT NULL DEFAULT '';
UPDATE letters SET lane = coalesce(
    (SELECT coalesce(nullif(queue, ''), taken_from) FROM causes WHERE id = letters.cause), '?'
) WHERE due IS NOT NULL;
DROP INDEX letters_by_due;
CREATE INDEX letters_by_due ON letters (vhost, lane, due) WHERE due IS NOT NULL;

-- The queues that still lack it, in JSON, if others have had it.
ALTER TABLE scheduled ADD COLUMN lacking TEXT;

-- The names and patterns that a desk has been told to take from.
CREATE TABLE watches (
    vhost TEXT NOT NULL,
    pattern TEXT NOT NULL,
    PRIMARY KEY (vhost, pattern)
) STRICT;

CREATE TABLE watched_queues (
    vhost TEXT NOT NULL,
    queue TEXT NOT NULL,
    -- When its watch began. 0 if the queue came later.
    since INTEGER NOT NULL,
    -- Of the messages that it held when it was first counted. Null before that.
    remaining INTEGER,
    -- Of those, how many went to review.
    kept INTEGER NOT NULL,
    PRIMARY KEY (vhost, queue)
) STRICT;
INSERT INTO watched_queues SELECT DISTINCT vhost, taken_from, 0, 0, 0 FROM causes WHERE deaths > 0;

-- An import stores its letters in many transactions, and they count as absent until it has finished.
CREATE TABLE imports (
    -- Below 0. Its letters have it as their revision, until they change.
    mark INTEGER PRIMARY KEY,
    began INTEGER NOT NULL,
    -- When it counts as cut off, unless it goes on before. 0 once it is being undone.
    until INTEGER NOT NULL,
    -- The revision at which its letters appeared.
    finished INTEGER
) STRICT;

-- How often a message has come from each queue, if its exchange leads to several that are watched.
CREATE TABLE copies (
    hash BLOB NOT NULL,
    queue TEXT NOT NULL,
    count INTEGER NOT NULL,
    at INTEGER NOT NULL,
    PRIMARY KEY (hash, queue)
) STRICT, WITHOUT ROWID;
