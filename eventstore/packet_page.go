package eventstore

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Only a large event, which is alone in its segment, counts against $2. Its size is in a column, so the segments
// past the limit are neither decompressed nor transferred.
var selectPacketPageSQL = selectLocatedSegments(fmt.Sprintf(`SELECT unnest(ARRAY[first_location,
		(SELECT location FROM event_pointers WHERE name = sized.name ORDER BY ordinal DESC LIMIT 1)]) AS location
	FROM (
		SELECT n.name, f.location AS first_location, sum(f.large_bytes) OVER (ORDER BY n.index) - f.large_bytes AS preceding_bytes
		FROM unnest($1::uuid[]) WITH ORDINALITY n(name, index), LATERAL (
			SELECT location, coalesce((SELECT content_bytes - %[1]d FROM segments
				WHERE shard = (location %% 64)::smallint AND position = location / 64 AND event_count = 1 AND content_bytes > %[1]d), 0) AS large_bytes
			FROM event_pointers WHERE name = n.name AND ordinal = 1 LIMIT 1) f) sized
	WHERE preceding_bytes < $2`, largeEventBytes))

// LoadPacketPage reads the first and the last event of streams, in their order, at least until the data of the
// first events reaches maxBytes. It exceeds that size by about largeEventBytes for each stream at most.
func (db *Database) LoadPacketPage(ctx context.Context, shards []int, streams []string, maxBytes int) (*Load, error) {
	load := &Load{First: streams, Last: streams}
	load.resetResults()
	err := db.readConfirmed(ctx, shards, func(batch *pgx.Batch) {
		load.queueEventQuery(batch, selectPacketPageSQL, hashAll(streams, hashStream), maxBytes)
	})
	return load, err
}
