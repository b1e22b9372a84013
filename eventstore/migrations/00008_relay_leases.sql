-- +goose Up

-- While this time is in the future, one relay is publishing the shard and the others skip it.
-- The lease only avoids duplicate records.
ALTER TABLE cursors ADD COLUMN leased_until timestamptz;
