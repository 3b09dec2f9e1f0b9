-- Older subjects lose their search texts and values right after this step.

-- The virtual hosts and queues that an entry is about, in JSON.
ALTER TABLE audit ADD COLUMN places TEXT NOT NULL DEFAULT '[]';
