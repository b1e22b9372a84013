package eventstore

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/google/uuid"

	"github.com/hongbao-ledger/hongbao/domain"
)

const (
	// MaxExportLineBytes bounds a line of an export. An event always fits a Kafka record of 1 MiB.
	MaxExportLineBytes = 4 << 20
	// decodeBlockBytes is the approximate amount of an export that one goroutine decodes.
	decodeBlockBytes = 256 << 10
)

// A LineError is an error at one line of an export.
type LineError struct {
	Line int64 // from 1
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// ReadExport calls visit with each event of a full export, in order, on the caller's goroutine; visit may retain
// the event. It checks that shards ascend, that positions have no gap, and that the closing line exists and
// matches the events. It does not verify hashes. An error in the file or from visit is returned as a *LineError.
func ReadExport(ctx context.Context, input io.Reader, visit func(e *Event, line int64) error) (*ExportEnd, error) {
	r := exportReader{input: input, seen: newExportEnd(uuid.Nil), visit: visit}
	var decoding []chan []decodedLine
	for maxPendingBlocks := 2 * min(runtime.GOMAXPROCS(0), 8); !r.isExhausted || len(decoding) > 0; {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if !r.isExhausted && len(decoding) < maxPendingBlocks {
			block, err := r.readBlock()
			if err != nil {
				return nil, err
			}
			done := make(chan []decodedLine, 1)
			decoding = append(decoding, done)
			go func() { done <- decodeBlock(block) }()
			continue
		}
		lines := <-decoding[0]
		decoding = decoding[1:]
		for i := range lines {
			r.line++
			if err := r.processLine(&lines[i]); err != nil {
				return nil, &LineError{r.line, err}
			}
		}
	}
	if r.end == nil {
		return nil, &LineError{r.line + 1, errors.New("the closing line is missing: the export is truncated, or was made with a filter")}
	}
	return r.end, nil
}

type exportReader struct {
	input       io.Reader
	partialLine []byte // the start of a line whose end has not been read
	hasStarted  bool
	isExhausted bool

	visit func(*Event, int64) error
	line  int64
	shard int
	seen  ExportEnd
	end   *ExportEnd
}

// readBlock returns complete lines. The final block may end in an unterminated or oversized line.
func (r *exportReader) readBlock() ([]byte, error) {
	block := r.partialLine
	for {
		previousLength := len(block)
		block = append(make([]byte, 0, previousLength+decodeBlockBytes), block...)
		n, err := io.ReadFull(r.input, block[previousLength:cap(block)])
		block = block[:previousLength+n]
		if !r.hasStarted {
			block = bytes.TrimPrefix(block, []byte("\ufeff"))
			r.hasStarted = true
		}
		end := bytes.LastIndexByte(block, '\n') + 1
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), end == 0 && len(block) > MaxExportLineBytes:
			r.isExhausted = true
			return block, nil
		case err != nil:
			return nil, err
		case end > 0:
			r.partialLine = block[end:]
			return block[:end], nil
		}
	}
}

// A decodedLine with no field set is a blank line.
type decodedLine struct {
	event *Event
	end   *ExportEnd
	err   error
}

func decodeBlock(block []byte) []decodedLine {
	lines := make([]decodedLine, 0, len(block)/512)
	for text := range bytes.Lines(block) {
		line := decodeLine(text)
		lines = append(lines, line)
		if line.err != nil {
			break
		}
	}
	return lines
}

func decodeLine(text []byte) decodedLine {
	if len(text) > MaxExportLineBytes {
		return decodedLine{err: fmt.Errorf("longer than %d MiB, which exceeds the size of any event", MaxExportLineBytes>>20)}
	}
	isTerminated := bytes.HasSuffix(text, []byte("\n"))
	text = bytes.TrimSpace(text)
	if len(text) == 0 {
		return decodedLine{}
	}
	var line decodedLine
	if bytes.HasPrefix(text, []byte(`{"export"`)) {
		line.end = new(ExportEnd)
		line.err = json.Unmarshal(text, line.end, LineOptions)
	} else {
		l := new(exportLine)
		line.err = json.Unmarshal(text, l, LineOptions)
		l.Event.Secret = l.Secret
		l.At = l.At.UTC()
		line.event = &l.Event
		if d := l.ClearDestination; d != nil {
			l.Destination = &domain.SaltedDestination{Destination: d.Destination, Salt: d.Salt}
		}
	}
	switch {
	case line.err == nil:
	case !isTerminated && errors.Is(line.err, io.ErrUnexpectedEOF):
		line.err = errors.New("the export is truncated in the middle of this line")
	default:
		line.err = fmt.Errorf("not a line of an export, which is JSON Lines in UTF-8: %w", line.err)
	}
	return line
}

func (r *exportReader) processLine(line *decodedLine) error {
	e := line.event
	switch {
	case *line == decodedLine{}:
		return nil
	case r.end != nil:
		return errors.New("the export continues after its closing line")
	case line.err != nil:
		return line.err
	case line.end != nil:
		r.end = line.end
		return r.end.checkMatches(&r.seen)
	case len(e.Data) == 0 || len(e.StateAfter) == 0:
		return errors.New("an event needs data and after")
	case e.Shard < 0 || e.Shard >= domain.Shards:
		return fmt.Errorf("there is no shard %d", e.Shard)
	case e.Shard < r.shard:
		return fmt.Errorf("shard %d position %d comes after shard %d: lines are out of order", e.Shard, e.Position, r.shard)
	case e.Position != r.seen.Heads[e.Shard].Position+1:
		return fmt.Errorf("shard %d position %d found, expected position %d: lines are missing, repeated or out of order",
			e.Shard, e.Position, r.seen.Heads[e.Shard].Position+1)
	}
	r.shard = e.Shard
	r.seen.add(e)
	return r.visit(e, r.line)
}

func (end *ExportEnd) checkMatches(seen *ExportEnd) error {
	switch {
	case end.Format != exportFormat:
		return fmt.Errorf("the export has format %d and this build reads %d", end.Format, exportFormat)
	case end.Ledger == uuid.Nil:
		return errors.New("the closing line names no ledger")
	case len(end.Heads) != domain.Shards:
		return fmt.Errorf("the closing line has %d heads, not %d", len(end.Heads), domain.Shards)
	}
	for shard, head := range end.Heads {
		if last := seen.Heads[shard]; head.Position != last.Position {
			return fmt.Errorf("the closing line has shard %d end at position %d, but its events end at %d", shard, head.Position, last.Position)
		} else if head != last {
			return fmt.Errorf("the closing line's head of shard %d is not that of position %d", shard, last.Position)
		}
	}
	if end.Events != seen.Events {
		return fmt.Errorf("the closing line counts %d events, but there are %d", end.Events, seen.Events)
	}
	return nil
}
