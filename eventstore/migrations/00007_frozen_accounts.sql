-- +goose Up

-- API nodes poll this index for the accounts that have been frozen.
CREATE INDEX freezes_by_position ON events (shard, position) WHERE type = 'account.frozen';
