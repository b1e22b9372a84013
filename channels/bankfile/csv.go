package bankfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const separators = ",;\t|"

// csvReader splits lines into cells. encoding/csv is unsuitable: its strict mode rejects ="007" and padding after
// a quote, its lazy mode lets one stray quote consume the rest of the file, and neither limits the size of a row.
type csvReader struct {
	*table
	lines          *bufio.Scanner
	lineNumber     int
	isUnterminated bool
	cells          []cell
}

func readCSV(file io.Reader, t *table) error {
	r := &csvReader{table: t, lines: bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(t.decoder)))}
	r.lines.Buffer(make([]byte, MaxRowBytes+2), MaxRowBytes+2)
	r.lines.Split(r.splitLines)
	separator, err := r.findHeader()
	for err == nil {
		var line string
		if line, err = r.readLine(); err != nil {
			break
		}
		start := r.lineNumber
		if err = r.splitRow(line, separator, r.readLine); err == nil {
			err = t.addRecord(record{start, r.cells, separator, r.isUnterminated})
		}
	}
	if err == errEndOfFile { //nolint:errorlint // Never wrapped.
		return nil
	}
	return err
}

// errEndOfFile is not io.EOF, which the caller's own function might return.
var errEndOfFile = errors.New("end of file")

func newRowTooLongError(row int) *Error {
	return newFileError(fmt.Sprintf("the row is longer than %d KiB or %d cells", MaxRowBytes>>10, MaxColumns),
		"check that this is the correct file, and that every quote is closed").withLocation(row, 0, "")
}

// splitLines ends a line at LF, CRLF or CR.
func (r *csvReader) splitLines(data []byte, atEOF bool) (int, []byte, error) {
	i := bytes.IndexAny(data, "\r\n")
	switch {
	case i < 0 && atEOF && len(data) > 0:
		r.isUnterminated = true
		return len(data), data, nil
	case i < 0 || data[i] == '\r' && i+1 == len(data) && !atEOF:
		return 0, nil, nil
	case bytes.HasPrefix(data[i:], []byte("\r\n")):
		return i + 2, data[:i], nil
	}
	return i + 1, data[:i], nil
}

func (r *csvReader) readLine() (string, error) {
	scanned := r.lines.Scan()
	r.lineNumber++
	// After a failed read the scanner still returns the part of a line that it has.
	switch err := r.lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return "", newRowTooLongError(r.lineNumber)
	case err != nil:
		return "", err
	case !scanned:
		return "", errEndOfFile
	}
	line := r.lines.Text()
	if strings.Contains(line, "\x00") {
		return "", newFileError("the row contains a NUL byte", "remove it, or use Options.Encoding utf-16le if the file is UTF-16").withLocation(r.lineNumber, 0, "")
	}
	// A decoder writes U+FFFD for bytes that it cannot read.
	if !utf8.ValidString(line) || r.decoder != transform.Nop && strings.Contains(line, "\uFFFD") {
		return "", newFileError("the bytes are not valid "+r.Encoding+" text",
			"specify the file's encoding, such as Options.Encoding gb18030").withLocation(r.lineNumber, 0, "")
	}
	return line, nil
}

// findHeader reads up to the header, which decides the separator.
func (r *csvReader) findHeader() (byte, error) {
	var onStart string // lines since an unclosed quote: a header's cell may contain a line break
	for {
		line, err := r.readLine()
		if errors.Is(err, errEndOfFile) {
			if len(r.preamble) == 0 {
				return 0, newFileError("the file is empty", "download it again")
			}
			return 0, r.newNoHeaderError()
		} else if err != nil {
			return 0, err
		}
		separator := r.splitAtBestSeparator(line)
		if onStart != "" && line != "" && len(onStart) < 1024 {
			onStart += "\n" + line
			singleLineCount := r.parseLayout(r.cells).matchCount
			separator = r.splitAtBestSeparator(onStart)
			if l := r.parseLayout(r.cells); !l.isHeader() || l.matchCount <= singleLineCount || hasWithdrawalID(r.cells) {
				separator = r.splitAtBestSeparator(line)
			}
		} else {
			onStart = line
		}
		if strings.Count(onStart, `"`)%2 == 0 {
			onStart = ""
		}
		if err := r.addRecord(record{number: r.lineNumber, cells: r.cells}); err != nil || r.header != nil {
			return separator, err
		}
	}
}

// splitAtBestSeparator splits text at the separator that gives the most known headers, or else the most cells.
// Text with broken quotes stays one cell.
func (r *csvReader) splitAtBestSeparator(text string) byte {
	best, separator, score := []cell{newTextCell(text)}, separators[0], 0
	for _, sep := range []byte(separators) {
		r.cells = nil
		if r.splitRow(text, sep, func() (string, error) { return "", errEndOfFile }) != nil {
			continue
		}
		if s := r.parseLayout(r.cells).matchCount*(MaxColumns+1) + len(r.cells); s > score {
			best, separator, score = r.cells, sep, s
		}
	}
	r.cells = best
	return separator
}

// splitRow fills r.cells from rest, calling readNextLine for the next line while a quote is open.
func (r *csvReader) splitRow(rest string, separator byte, readNextLine func() (string, error)) error {
	row, size, padding := r.lineNumber, len(rest), " \t"
	if separator == '\t' {
		padding = " "
	}
	r.cells = r.cells[:0]
	for found := true; found; {
		if len(r.cells) == MaxColumns {
			return newRowTooLongError(row)
		}
		var text string
		inside, quoted := strings.CutPrefix(strings.TrimLeft(rest, padding), `"`)
		if !quoted {
			text, rest, found = strings.Cut(rest, string(separator))
			r.cells = append(r.cells, newTextCell(text))
			continue
		}
		var value strings.Builder
		for cellStart := rest; ; {
			part, after, closed := strings.Cut(inside, `"`)
			value.WriteString(part)
			if strings.HasPrefix(after, `"`) {
				value.WriteByte('"')
				inside = after[1:]
				continue
			}
			var err error
			if closed {
				text, rest, found = strings.Cut(after, string(separator))
				if strings.TrimFunc(text, isPadding) == "" {
					break
				}
			} else if inside, err = readNextLine(); err != nil && !errors.Is(err, errEndOfFile) {
				return err
			}
			if closed || err != nil {
				return r.addSheetAndHeader(newFileError("the quote is not closed at the end of the value",
					"close it, and double any quote inside the value").withLocation(row, len(r.cells)+1, cellStart))
			}
			size += len(inside) + 1
			if size > MaxRowBytes {
				return newRowTooLongError(row)
			}
			value.WriteByte('\n')
		}
		r.cells = append(r.cells, newTextCell(value.String()))
	}
	return nil
}
