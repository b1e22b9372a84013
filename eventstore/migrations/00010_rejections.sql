-- +goose Up

-- Keyed commands that the ledger's state did not allow, so that a delayed copy of the request gets
-- the same result. A row is written under its shard's head lock, and purged after 7 days.
CREATE TABLE rejections (
    key          text COLLATE "C" PRIMARY KEY,
    shard        smallint    NOT NULL,
    request_hash bytea       NOT NULL,
    code         text        NOT NULL,
    detail       text        NOT NULL,
    at           timestamptz NOT NULL
);
CREATE INDEX rejections_by_time ON rejections (at);
