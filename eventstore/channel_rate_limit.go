package eventstore

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrChannelRateLimited means that the next free slot of the payment channel is too far in the future.
var ErrChannelRateLimited = errors.New("the channel's rate limit has no free slot before the call's timeout")

// ReserveChannelSlot reserves the next call to the payment channel, and returns the delay until the
// caller may make it. The slots of all nodes are interval apart, without bursts. If the delay would
// reach maxDelay, it reserves nothing and returns ErrChannelRateLimited.
func (s *Store) ReserveChannelSlot(ctx context.Context, interval, maxDelay time.Duration) (time.Duration, error) {
	var delay time.Duration
	var batch pgx.Batch
	batch.Queue(asyncCommitSQL)
	queueClockCheck(&batch)
	batch.Queue(`INSERT INTO channel_rate_limit AS p (next_at) VALUES (clock_timestamp() + $1::interval)
		ON CONFLICT (only_row) DO UPDATE SET next_at = greatest(p.next_at, clock_timestamp()) + $1::interval
		WHERE p.next_at < clock_timestamp() + $2::interval
		RETURNING next_at - $1::interval - clock_timestamp()`, interval, maxDelay).
		QueryRow(func(row pgx.Row) error { return row.Scan(&delay) })
	err := s.databases[0].pool.SendBatch(ctx, &batch).Close()
	if errors.Is(err, pgx.ErrNoRows) {
		return 0, ErrChannelRateLimited
	}
	return delay, err
}
