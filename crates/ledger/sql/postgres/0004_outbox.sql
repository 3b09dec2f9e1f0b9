-- SQLite's file of the same name explains the columns.

ALTER TABLE letters ADD COLUMN lane TEXT COLLATE "C" NOT NULL DEFAULT '';
UPDATE letters SET lane = coalesce(
    (SELECT coalesce(nullif(queue, ''), taken_from) FROM causes WHERE id = letters.cause), '?'
) WHERE due IS NOT NULL;
DROP INDEX letters_by_due;
CREATE INDEX letters_by_due ON letters (vhost, lane, due, id) WHERE due IS NOT NULL;

ALTER TABLE scheduled ADD COLUMN lacking TEXT;

CREATE TABLE watches (
    vhost TEXT COLLATE "C" NOT NULL,
    pattern TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (vhost, pattern)
);

CREATE TABLE watched_queues (
    vhost TEXT COLLATE "C" NOT NULL,
    queue TEXT COLLATE "C" NOT NULL,
    since BIGINT NOT NULL,
    remaining BIGINT,
    kept BIGINT NOT NULL,
    PRIMARY KEY (vhost, queue)
) WITH (fillfactor = 50);
INSERT INTO watched_queues SELECT DISTINCT vhost, taken_from, 0, 0, 0 FROM causes WHERE deaths > 0;

CREATE TABLE imports (
    mark BIGINT PRIMARY KEY,
    began BIGINT NOT NULL,
    until BIGINT NOT NULL,
    finished BIGINT
);

CREATE TABLE copies (
    hash BYTEA NOT NULL,
    queue TEXT COLLATE "C" NOT NULL,
    count BIGINT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (hash, queue)
);
