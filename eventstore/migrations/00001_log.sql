-- +goose Up

-- Which ledger this database belongs to. "founded" is set once every shard has its head
-- somewhere; from then on a missing head is a wrong shard map, never a reason to start afresh.
CREATE TABLE ledger (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id          uuid    NOT NULL,
    founded     boolean NOT NULL,
    -- Set from the start of an import to its very end. Such a database is never served.
    importing   boolean NOT NULL DEFAULT false,
    -- Names this database among those of its ledger, whatever address it is reached by.
    database_id uuid    NOT NULL DEFAULT gen_random_uuid()
);

-- One row for each shard that this database holds: its lock, and its last event.
CREATE TABLE heads (
    shard    smallint    PRIMARY KEY,
    position bigint      NOT NULL DEFAULT 0,
    at       timestamptz NOT NULL DEFAULT '2020-01-01 00:00:00+00',
    hash     bytea       NOT NULL DEFAULT decode(repeat('00', 32), 'hex')
) WITH (fillfactor = 10);

-- data and after are JSON kept as text, because the hash covers their exact bytes.
CREATE TABLE events (
    position bigint      NOT NULL,
    version  bigint      NOT NULL,
    at       timestamptz NOT NULL,
    id       uuid        NOT NULL,
    shard    smallint    NOT NULL,
    schema   smallint    NOT NULL,
    stream   text COLLATE "C" NOT NULL,
    type     text COLLATE "C" NOT NULL,
    key      text COLLATE "C",
    actor    text        NOT NULL,
    trace    text        NOT NULL,
    data     text        NOT NULL,
    after    text        NOT NULL,
    hash     bytea       NOT NULL,
    secret   bytea,
    PRIMARY KEY (shard, position)
);
CREATE UNIQUE INDEX events_by_stream ON events (stream, version);
-- A business key has each type of fact at most once: one answer per idempotency key, one claim
-- per user and packet, one of each saga step.
CREATE UNIQUE INDEX events_by_key ON events (key, type) WHERE key IS NOT NULL;

-- A shard that has left this database. The row is written as the head row is deleted, and holds
-- all that is needed to finish the move.
CREATE TABLE departures (
    id            uuid        PRIMARY KEY,
    shard         smallint    NOT NULL,
    target        uuid        NOT NULL,
    position      bigint      NOT NULL,
    at            timestamptz NOT NULL,
    hash          bytea       NOT NULL,
    cursors       jsonb       NOT NULL,
    -- What the target had been given, and had verified, by then.
    copied        bigint      NOT NULL,
    copied_hash   bytea       NOT NULL,
    taps_before   timestamptz NOT NULL,
    finished      boolean     NOT NULL DEFAULT false
);

-- The departures that have given this database a head row, so that none does so twice.
CREATE TABLE arrivals (id uuid PRIMARY KEY);

-- Events are append-only, with one exception: a move deletes the copy that it leaves behind.
-- +goose StatementBegin
CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'DELETE' AND current_setting('hongbao.moving', true) = 'on' THEN
        IF TG_WHEN = 'BEFORE' THEN
            RETURN NULL;
        ELSIF NOT EXISTS (SELECT shard FROM deleted EXCEPT SELECT shard FROM departures WHERE NOT finished) THEN
            RETURN NULL;
        END IF;
    END IF;
    RAISE EXCEPTION 'events are append-only: % is not allowed', TG_OP;
END $$;
-- +goose StatementEnd
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER only_departed AFTER DELETE ON events REFERENCING OLD TABLE AS deleted
    FOR EACH STATEMENT WHEN (current_setting('hongbao.moving', true) = 'on') EXECUTE FUNCTION refuse_change();

-- +goose StatementBegin
CREATE FUNCTION move_heads(shards smallint[]) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    UPDATE heads SET (position, at, hash) = (
        SELECT e.position, e.at, e.hash FROM events e WHERE e.shard = heads.shard ORDER BY e.position DESC LIMIT 1)
    WHERE shard = ANY (shards);
END $$;
-- +goose StatementEnd

-- The last request with each fingerprint that came with "Idempotency-Key: auto".
CREATE TABLE taps (
    fingerprint bytea       PRIMARY KEY,
    shard       smallint    NOT NULL,
    key         text        NOT NULL,
    at          timestamptz NOT NULL
);
CREATE INDEX taps_by_time ON taps (at);

-- How far the relay and the sagas have got. A node that has not yet noticed a move cannot leave one behind.
CREATE TABLE cursors (
    reader   text     NOT NULL,
    shard    smallint NOT NULL REFERENCES heads ON DELETE CASCADE,
    position bigint   NOT NULL DEFAULT 0,
    hash     bytea    NOT NULL DEFAULT decode(repeat('00', 32), 'hex'),
    PRIMARY KEY (reader, shard)
) WITH (fillfactor = 10);
