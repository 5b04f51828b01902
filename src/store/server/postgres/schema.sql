-- What the first call creates in the store's schema. The manual has a copy, for administrators.
-- Times are microseconds on the server's clock.

CREATE TABLE entries (
    -- The name and the key, so that each queue is one range, in order.
    id bytea PRIMARY KEY,
    token bytea NOT NULL,
    -- That of the commit that last wrote it.
    version bigint NOT NULL,
    -- Zero once the lease is known to have ended.
    lease_ends bigint NOT NULL,
    vanished_until bigint NOT NULL,
    retained_until bigint NOT NULL,
    entry bytea NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX ON entries (token);

CREATE TABLE shards (
    shard bigint PRIMARY KEY,
    -- The era: a promotion changes the server's timeline, and a restored dump this table's OID.
    timeline text NOT NULL,
    table_oid oid NOT NULL,
    -- A new era may have lost holders, so it grants nothing before this.
    settled_at bigint NOT NULL,
    -- Every commit locks the shards of its names, and raises their versions.
    version bigint NOT NULL,
    ledger_version bigint NOT NULL,
    ledger bytea
) WITH (fillfactor = 70);

CREATE TABLE logs (log bigint NOT NULL, position bigint NOT NULL, item bytea NOT NULL);
CREATE INDEX ON logs (log, position);
