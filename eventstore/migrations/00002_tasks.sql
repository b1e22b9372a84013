-- +goose Up

-- Work that waits for a time or for an outside service. A task only says "look at this again":
-- what has been done is in the log.
CREATE TABLE tasks (
    key         text COLLATE "C" PRIMARY KEY,
    shard       smallint    NOT NULL,
    kind        text        NOT NULL,
    payload     text        NOT NULL,
    trace       text        NOT NULL,
    state       text        NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'parked', 'done')),
    due_at      timestamptz NOT NULL, -- of a done task, when it ended
    attempts    integer     NOT NULL DEFAULT 0,
    cause       text        NOT NULL DEFAULT '',
    created_at  timestamptz NOT NULL DEFAULT now(),
    -- When the task began to wait for its present service, or was last redriven. Deadlines count from here.
    tried_since timestamptz NOT NULL DEFAULT now()
) WITH ( -- the queue turns over quickly among rows that stay for days
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000
);
CREATE INDEX tasks_due ON tasks (kind, due_at) WHERE state = 'waiting';
CREATE INDEX tasks_done ON tasks (due_at) WHERE state = 'done';
-- A task has a cause from its first failure until it is done, so healthy work pays for neither index.
CREATE INDEX tasks_troubled ON tasks (state, kind, key) WHERE cause <> '';
CREATE INDEX tasks_troubled_payouts ON tasks (created_at) WHERE cause <> '' AND key LIKE 'payout/%';

-- A node that has not yet noticed a move must not leave a task behind. This is not a foreign key:
-- that would lock the head row for every task, and tasks follow their shard later.
-- +goose StatementBegin
CREATE FUNCTION refuse_stray_tasks() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF EXISTS (SELECT shard FROM added EXCEPT SELECT shard FROM heads)
        AND NOT EXISTS (SELECT FROM ledger WHERE importing) THEN -- an import writes the heads last
        RAISE EXCEPTION 'the task''s shard is in another database';
    END IF;
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER no_stray_tasks AFTER INSERT ON tasks REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_stray_tasks();

-- Kafka records that a consumer could not use. Their events, if any, come from the log instead.
CREATE TABLE parked_records (
    id        text        PRIMARY KEY,
    consumer  text        NOT NULL,
    cause     text        NOT NULL,
    record    bytea       NOT NULL,
    parked_at timestamptz NOT NULL DEFAULT now()
);
