package eventstore

import (
	"bufio"
	"context"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

// An export is JSON Lines: the events shard by shard in position order, then one closing line.
// Only a full export has that line, and only a full export has the packets' secrets and the
// clear destinations.

// exportFormat is the version of the file's layout. Events carry their own schema versions.
const exportFormat = 1

// An ExportEnd is the closing line of a full export.
type ExportEnd struct {
	Format int       `json:"export"` // first, because the reader recognizes the line by this field
	Ledger uuid.UUID `json:"ledger"`
	Events int64     `json:"events"`
	// Heads has every shard, in order.
	Heads []ExportHead `json:"heads"`
}

// An ExportHead is the last position of a shard in an export.
type ExportHead struct {
	Shard    int   `json:"shard"`
	Position int64 `json:"position"`
	Hash     Hash  `json:"hash"`
}

type exportLine struct {
	Event
	Secret           hexBytes           `json:"secret,omitzero"`
	ClearDestination *exportDestination `json:"clear_destination,omitzero"`
}

type exportDestination struct {
	domain.Destination
	Salt hexBytes `json:"salt"`
}

type hexBytes []byte

func (h hexBytes) AppendText(b []byte) ([]byte, error) { return hex.AppendEncode(b, h), nil }

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(nil, text)
	return err
}

// An ExportWriter writes a full export.
type ExportWriter struct {
	out *bufio.Writer
	end ExportEnd
}

// NewExportWriter starts an export of the ledger with this id. It is complete only after Close.
func NewExportWriter(w io.Writer, ledger uuid.UUID) *ExportWriter {
	return &ExportWriter{bufio.NewWriterSize(w, 256<<10), newExportEnd(ledger)}
}

func newExportEnd(ledger uuid.UUID) ExportEnd {
	end := ExportEnd{Format: exportFormat, Ledger: ledger, Heads: make([]ExportHead, domain.Shards)}
	for shard := range end.Heads {
		end.Heads[shard].Shard = shard
	}
	return end
}

func (end *ExportEnd) add(e *Event) {
	end.Events++
	end.Heads[e.Shard] = ExportHead{e.Shard, e.Position, e.Hash}
}

// Write adds events, which must come shard by shard in position order.
func (w *ExportWriter) Write(events []*Event) error {
	for _, e := range events {
		line := e.AppendLine(w.out.AvailableBuffer())
		if len(e.Secret) > 0 {
			line = append(line[:len(line)-len("}\n")], `,"secret":"`...)
			line = append(hex.AppendEncode(line, e.Secret), "\"}\n"...)
		}
		if e.Destination != nil {
			member, err := json.Marshal(exportDestination{e.Destination.Destination, e.Destination.Salt})
			if err != nil {
				return err
			}
			line = append(line[:len(line)-len("}\n")], `,"clear_destination":`...)
			line = append(append(line, member...), "}\n"...)
		}
		if _, err := w.out.Write(line); err != nil {
			return err
		}
		w.end.add(e)
	}
	return nil
}

// Close writes the closing line.
func (w *ExportWriter) Close() error {
	if err := json.MarshalEncode(jsontext.NewEncoder(w.out), &w.end); err != nil {
		return err
	}
	return w.out.Flush()
}

// Export writes a consistent snapshot of the log while the log is in use. progress, unless nil, first receives the
// numbers of events to read, and then the size of each batch that is read.
func (s *Store) Export(ctx context.Context, output io.Writer, progress func(readCount, totalCount int64)) error {
	var ledger uuid.UUID
	if err := s.databases[0].pool.QueryRow(ctx, `SELECT id FROM ledger`).Scan(&ledger); err != nil {
		return err
	}
	heads, err := s.SnapshotHeads(ctx)
	if err != nil {
		return err
	}
	for _, head := range heads {
		if progress != nil {
			progress(0, head.Position)
		}
	}
	w := NewExportWriter(output, ledger)
	for shard := range domain.Shards {
		err := s.Scan(ctx, shard, 0, heads[shard].Position, func(events []*Event) error {
			if progress != nil {
				progress(int64(len(events)), 0)
			}
			if err := s.AttachDestinations(ctx, shard, events); err != nil {
				return err
			}
			return w.Write(events)
		})
		if err != nil {
			return err
		}
	}
	return w.Close()
}

// SnapshotHeads returns all heads as of one instant, so that the log up to them contains the cause of each of its
// events. A single database needs no lock. With several, all but the last block appends until the last has been
// read.
func (s *Store) SnapshotHeads(ctx context.Context) (map[int]Head, error) {
	heads := make(map[int]Head, domain.Shards)
	var transactions []pgx.Tx
	for i, db := range s.databases {
		tx, err := db.pool.Begin(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", db.Name, err)
		}
		defer func() { _ = tx.Rollback(ctx) }()
		transactions = append(transactions, tx)
		query := `SELECT shard, position, hash, at FROM heads ORDER BY shard`
		if i < len(s.databases)-1 {
			query += ` FOR SHARE`
			_, err = tx.Exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = '3s'`)
		}
		if err == nil {
			rows, _ := tx.Query(ctx, query)
			err = scanHeads(rows, heads)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", db.Name, err)
		}
	}
	// If Postgres has ended one of the transactions, its locks were released too early.
	for i, tx := range transactions {
		if err := tx.Commit(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", s.databases[i].Name, err)
		}
	}
	if len(heads) < domain.Shards {
		return nil, ErrShardMoved
	}
	return heads, nil
}
