package eventstore

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// SaveLastAudit stores report, unless the stored report is of an audit that started after startedAt.
func (s *Store) SaveLastAudit(ctx context.Context, startedAt time.Time, report []byte) error {
	_, err := s.databases[0].pool.Exec(ctx, `
		INSERT INTO last_audit (started_at, report) VALUES ($1, $2) ON CONFLICT (only_row) DO UPDATE
		SET started_at = excluded.started_at, report = excluded.report WHERE last_audit.started_at <= excluded.started_at`,
		startedAt, string(report))
	return err
}

// ReadLastAudit returns the stored report, or nil if there is none.
func (s *Store) ReadLastAudit(ctx context.Context) ([]byte, error) {
	var report []byte
	err := s.databases[0].pool.QueryRow(ctx, `SELECT report FROM last_audit`).Scan(&report)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return report, err
}
