-- +goose Up

-- API keys. Only the first database's table is used. A revoked key keeps its row, so that the
-- name in an event's actor never comes to mean another key.
CREATE TABLE api_keys (
    name       text        COLLATE "C" PRIMARY KEY,
    role       text        NOT NULL CHECK (role IN ('app', 'admin', 'auditor')),
    hash       bytea       NOT NULL UNIQUE CHECK (length(hash) = 32),
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

-- The rules that the log last recorded; empty for the defaults. Of the nodes that see a change,
-- the one that updates this row writes the event.
CREATE TABLE recorded_rules (
    one   boolean PRIMARY KEY DEFAULT true CHECK (one),
    rules text    NOT NULL
);
INSERT INTO recorded_rules (rules) VALUES ('');

-- The report of the last "audit verify", for operators. It proves nothing: whoever can write here can forge it.
CREATE TABLE last_audit (
    only_row   boolean     PRIMARY KEY DEFAULT true CHECK (only_row),
    started_at timestamptz NOT NULL,
    report     text        NOT NULL
);
