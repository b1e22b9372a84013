-- +goose Up

-- An incarnation identifies one physical instance of the ledger's tables. pg_restore, a template copy
-- and pg_upgrade change the instance. A promotion and point-in-time recovery change the timeline.
-- +goose StatementBegin
CREATE FUNCTION current_incarnation() RETURNS jsonb LANGUAGE sql SET search_path FROM CURRENT AS $$
    SELECT jsonb_build_object(
        'instance', concat_ws('/',
            (SELECT system_identifier FROM pg_control_system()),
            (SELECT oid FROM pg_database WHERE datname = current_database()),
            'ledger'::regclass::oid),
        'timeline', CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END)
$$;
-- +goose StatementEnd

ALTER TABLE ledger
    -- The incarnation that was last accounted for. Any other means that history may be lost.
    ADD incarnation   jsonb  NOT NULL DEFAULT current_incarnation(),
    -- Names the ledger's current history in Redis keys and Kafka headers. It increases when history is lost.
    ADD epoch         bigint NOT NULL DEFAULT 1,
    -- An operator has accepted the loss of whatever earlier epochs had and this database lacks.
    ADD resumed_epoch bigint NOT NULL DEFAULT 0,
    -- Not null from the detection of lost history until "hongbao recovery resume".
    ADD hold          jsonb,
    -- The ledger settings and rules, for a node that starts while the database of shard 0 is down.
    ADD configuration_copy jsonb;

-- Fails the transaction, so that no deadline is computed from a clock that has jumped forward.
-- +goose StatementBegin
CREATE FUNCTION check_clock(latest_plausible timestamptz) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF now() > latest_plausible THEN
        RAISE EXCEPTION 'the clock of Postgres reads %, which is ahead of the node''s clock', now();
    END IF;
END $$;
-- +goose StatementEnd

-- The rules in force are read from the log.
DROP TABLE recorded_rules;

-- A node of an earlier version obeys neither a hold nor the ledger settings. It calls this function
-- in every commit, so the new name keeps it from appending.
ALTER FUNCTION move_heads RENAME TO advance_heads;
