-- +goose Up

-- A withdrawal's id is its shard and time, so this finds one by its id as well as those of a day.
CREATE INDEX withdrawals_by_time ON events (shard, at) WHERE type = 'withdrawal.requested';
CREATE INDEX withdrawals_by_account ON events (stream, version) WHERE type = 'withdrawal.requested';
CREATE INDEX outcomes_by_batch ON events ((data::json ->> 'batch_id')) WHERE type IN ('withdrawal.paid', 'withdrawal.failed');

-- When the payment channel may next be called. Only the first database's row is used.
CREATE TABLE channel_pace (
    only_row boolean     PRIMARY KEY DEFAULT true CHECK (only_row),
    next_at  timestamptz NOT NULL
);
