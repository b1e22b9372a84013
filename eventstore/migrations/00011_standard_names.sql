-- +goose Up

ALTER TABLE ledger RENAME founded TO initialized;

ALTER TABLE taps RENAME TO request_fingerprints;
ALTER INDEX taps_pkey RENAME TO request_fingerprints_pkey;
ALTER INDEX taps_by_time RENAME TO request_fingerprints_by_time;

ALTER TABLE departures RENAME TO outgoing_shard_moves;
ALTER TABLE outgoing_shard_moves RENAME taps_before TO requests_copied_before;
ALTER INDEX departures_pkey RENAME TO outgoing_shard_moves_pkey;
ALTER TABLE arrivals RENAME TO incoming_shard_moves;
ALTER INDEX arrivals_pkey RENAME TO incoming_shard_moves_pkey;

ALTER TABLE channel_pace RENAME TO channel_rate_limit;
ALTER INDEX channel_pace_pkey RENAME TO channel_rate_limit_pkey;

ALTER INDEX tasks_troubled RENAME TO tasks_failing;
ALTER INDEX tasks_troubled_payouts RENAME TO tasks_failing_payouts;
ALTER FUNCTION refuse_stray_tasks RENAME TO check_task_shard;
ALTER TRIGGER no_stray_tasks ON tasks RENAME TO check_task_shard;

ALTER TRIGGER only_departed ON events RENAME TO only_moved_shards;
ALTER FUNCTION refuse_change RENAME TO reject_event_mutation;

-- Events are append-only, with one exception: a shard move deletes the source's copy.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION reject_event_mutation() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'DELETE' AND current_setting('hongbao.moving', true) = 'on' THEN
        IF TG_WHEN = 'BEFORE' THEN
            RETURN NULL;
        ELSIF NOT EXISTS (SELECT shard FROM deleted EXCEPT SELECT shard FROM outgoing_shard_moves WHERE NOT finished) THEN
            RETURN NULL;
        END IF;
    END IF;
    RAISE EXCEPTION 'events are append-only: % is not allowed', TG_OP;
END $$;
-- +goose StatementEnd
