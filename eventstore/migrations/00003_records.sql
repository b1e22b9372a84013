-- +goose Up

-- Records are the events that lists show. One index serves every list: each record is on exactly
-- one shelf, and a list is a merge of shelves. A claim matches nothing here; its payout, one entry.
-- Account events are taken unless named, so that a new way to move money reaches the statement.
CREATE FUNCTION is_record(stream text, type text, data text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN starts_with(stream, 'account/')
        THEN type NOT IN ('quota.reserved', 'coupon.issued', 'quota.released', 'coupon.revoked', 'payout.refused',
                          'coupon.redeemed', 'coupon.expired', 'account.frozen', 'account.unfrozen',
                          'withdrawal.batched', 'withdrawal.submitted', 'withdrawal.paid', 'destination.saved', 'destination.removed')
        ELSE type = 'packet.sent' AND strpos(data, '"group_id":') > 0 END
$$;

-- A shelf is its owner, a line break (which no id holds), a kind, a space and a currency.
-- Quotes inside a JSON string are escaped, so a user's text cannot pass for a field of an account event.
CREATE FUNCTION record_shelf(stream text, type text, data text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN type = 'packet.sent' THEN 'group/' || (data::json ->> 'group_id') || E'\nsent '
        ELSE stream || E'\n' || CASE
            WHEN type = 'payout.notified' AND strpos(data, '"coupon_expires_at":') > 0 THEN 'coupon '
            WHEN type = 'payout.notified' THEN 'cash '
            WHEN type = 'account.debited' THEN 'sent '
            WHEN type = 'payout.failure_noticed' THEN 'failed '
            ELSE 'other ' END || split_part(split_part(data, '"currency":"', 2), '"', 1) END
$$;

CREATE INDEX events_by_shelf ON events ((record_shelf(stream, type, data) COLLATE "C"), at, shard)
    WHERE is_record(stream, type, data);
