CREATE TABLE sessions (
    -- A hash of the secret in the cookie.
    id TEXT PRIMARY KEY,
    -- The same for all sessions and tokens of one person.
    holder TEXT NOT NULL,
    -- In JSON, what the provider has said about them. Null for a broker's user, about whom the broker is asked.
    person TEXT,
    -- Opens the rest of the cookie.
    key BLOB NOT NULL,
    used INTEGER NOT NULL,
    ends INTEGER NOT NULL,
    -- For the top of the next page.
    notice TEXT,
    -- The latest plans that it has carried out, with spaces between.
    plans TEXT NOT NULL DEFAULT ''
) STRICT;

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    holder TEXT NOT NULL,
    -- In JSON: its maker, and its scope.
    person TEXT NOT NULL,
    scope TEXT NOT NULL,
    made INTEGER NOT NULL,
    ends INTEGER NOT NULL
) STRICT;
