-- +goose Up

-- The clear values behind the masked destination of each withdrawal.requested and destination.saved
-- event. ref is the event's destination_ref: the HMAC of account and holder under salt.
CREATE TABLE destinations (
    ref     text COLLATE "C" PRIMARY KEY,
    shard   smallint NOT NULL,
    salt    bytea    NOT NULL,
    account text     NOT NULL,
    holder  text     NOT NULL
);

-- A withdrawal's id is a truncated hash of its business key. This index finds the request by its
-- id, and rejects a second withdrawal with the same transfer number.
CREATE UNIQUE INDEX withdrawals_by_id ON events (((data::json ->> 'withdrawal_id') COLLATE "C")) WHERE type = 'withdrawal.requested';

-- Tasks that were created from schema 1 events contain clear destinations.
UPDATE tasks SET payload = jsonb_build_object('withdrawal_id', payload::jsonb -> 'withdrawal_id', 'user_id', payload::jsonb -> 'user_id')::text
WHERE kind = 'transfer';

UPDATE tasks SET payload = jsonb_set(payload::jsonb, '{data}', (payload::jsonb -> 'data') || jsonb_strip_nulls(jsonb_build_object(
    'destination', '****' || CASE WHEN length(payload::jsonb #>> '{data,destination}') > 8 THEN right(payload::jsonb #>> '{data,destination}', 4) ELSE '' END,
    'holder_name', CASE WHEN payload::jsonb #>> '{data,holder_name}' <> '' THEN '****' END)))::text
WHERE kind = 'webhook' AND starts_with(key, 'webhook/msg_withdrawal_');
