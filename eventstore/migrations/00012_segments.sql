-- +goose Up

-- The migration's last step, in Go, converts these rows to segments, verifies every chain, and drops the table.
-- A node of an earlier version no longer finds the table, so it can neither read nor append.
ALTER TABLE events RENAME TO unconverted_events;
DROP FUNCTION advance_heads;
DROP INDEX events_by_shelf;
DROP FUNCTION is_record, record_shelf;

-- A segment holds consecutive events of one shard. position and hash are those of its last event.
CREATE TABLE segments (
    position      bigint   NOT NULL,
    shard         smallint NOT NULL,
    event_count   smallint NOT NULL,
    content_bytes integer  NOT NULL, -- the size of body when it is decompressed
    previous_hash bytea    NOT NULL,
    hash          bytea    NOT NULL,
    body          bytea    NOT NULL,
    PRIMARY KEY (shard, position)
) WITH (toast_tuple_target = 8160);
ALTER TABLE segments ALTER body SET STORAGE EXTERNAL; -- it is compressed already

-- Each pointer is derived from one segment, and is inserted with it. name is the hash of a stream, a business key
-- or a list. The primary key rejects a duplicate stream version, claim, idempotency key or transfer number.
CREATE TABLE event_pointers (
    name     uuid   NOT NULL,
    ordinal  bigint NOT NULL,
    location bigint NOT NULL, -- the segment's position * 64 + its shard
    PRIMARY KEY (name, ordinal)
);

-- Both tables are append-only, with one exception: a shard move deletes the source's copy.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION reject_event_mutation() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'DELETE' AND current_setting('hongbao.moving', true) = 'on' THEN
        IF TG_WHEN = 'BEFORE' THEN
            RETURN NULL;
        ELSIF TG_TABLE_NAME = 'event_pointers' THEN
            IF NOT EXISTS (SELECT location % 64 FROM deleted EXCEPT SELECT shard FROM outgoing_shard_moves WHERE NOT finished) THEN
                RETURN NULL;
            END IF;
        ELSIF NOT EXISTS (SELECT shard FROM deleted EXCEPT SELECT shard FROM outgoing_shard_moves WHERE NOT finished) THEN
            RETURN NULL;
        END IF;
    END IF;
    RAISE EXCEPTION 'events are append-only: % is not allowed', TG_OP;
END $$;
-- +goose StatementEnd
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON segments
    FOR EACH STATEMENT EXECUTE FUNCTION reject_event_mutation();
CREATE TRIGGER only_moved_shards AFTER DELETE ON segments REFERENCING OLD TABLE AS deleted
    FOR EACH STATEMENT WHEN (current_setting('hongbao.moving', true) = 'on') EXECUTE FUNCTION reject_event_mutation();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON event_pointers
    FOR EACH STATEMENT EXECUTE FUNCTION reject_event_mutation();
CREATE TRIGGER only_moved_shards AFTER DELETE ON event_pointers REFERENCING OLD TABLE AS deleted
    FOR EACH STATEMENT WHEN (current_setting('hongbao.moving', true) = 'on') EXECUTE FUNCTION reject_event_mutation();
