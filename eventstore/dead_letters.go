package eventstore

import (
	"context"
	"strings"
)

// DeadLetterKind is the TaskRow.Kind of a dead letter. Its TaskRow.Key is "record/" followed by its ID.
const DeadLetterKind = "record"

// deadLetterColumns correspond to taskColumns.
const deadLetterColumns = `'record/' || id, 'record', 'parked', 0, cause, parked_at, parked_at, '', 0`

// A DeadLetter is a Kafka record that a consumer could not process. The first database stores them.
type DeadLetter struct {
	ID       string
	Consumer string
	Cause    string
	Record   []byte
}

// InsertDeadLetter stores letter, unless its ID exists or the table already has maxCount rows.
func (s *Store) InsertDeadLetter(ctx context.Context, letter DeadLetter, maxCount int) error {
	_, err := s.databases[0].pool.Exec(ctx, `
		INSERT INTO parked_records (id, consumer, cause, record)
		SELECT $1, $2, $3, coalesce($4::bytea, '') WHERE (SELECT count(*) FROM parked_records) < $5 ON CONFLICT DO NOTHING`,
		letter.ID, letter.Consumer, letter.Cause, letter.Record, maxCount)
	return err
}

// DeleteDeadLetter deletes the dead letter whose TaskRow.Key is key.
func (s *Store) DeleteDeadLetter(ctx context.Context, key string) error {
	_, err := s.databases[0].pool.Exec(ctx, `DELETE FROM parked_records WHERE 'record/' || id = $1`, key)
	return err
}

// DeleteDeadLetters deletes all dead letters and returns their count.
func (s *Store) DeleteDeadLetters(ctx context.Context) (int64, error) {
	tag, err := s.databases[0].pool.Exec(ctx, `DELETE FROM parked_records`)
	return tag.RowsAffected(), err
}

// SanitizeText truncates text to maxBytes and replaces invalid UTF-8 and NUL bytes, which a text
// column rejects. Use it for error messages, which may quote a peer.
func SanitizeText(text string, maxBytes int) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text[:min(len(text), maxBytes)], "?"), "\x00", "?")
}
