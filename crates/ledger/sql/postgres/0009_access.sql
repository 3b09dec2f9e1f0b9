-- SQLite's file of the same name explains the columns.

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    person TEXT,
    key BYTEA NOT NULL,
    used BIGINT NOT NULL,
    ends BIGINT NOT NULL,
    notice TEXT,
    plans TEXT NOT NULL DEFAULT ''
);

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    holder TEXT NOT NULL,
    person TEXT NOT NULL,
    scope TEXT NOT NULL,
    made BIGINT NOT NULL,
    ends BIGINT NOT NULL
);
