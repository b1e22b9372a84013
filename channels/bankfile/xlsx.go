package bankfile

import (
	"archive/zip"
	"encoding/xml"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
)

// workbook streams an .xlsx file. It parses the XML itself, because excelize's row iterator treats corrupt XML as
// the end of the sheet, which drops rows, and does not distinguish numbers from text, which hides a rounded id.
type workbook struct {
	*table
	zip              *zip.Reader
	unzippedBytes    int64
	sheets           []worksheet
	sharedStrings    strings.Builder // all shared strings, concatenated
	sharedStringEnds []int32
}

type worksheet struct {
	name, part string
	hidden     bool
}

func newCorruptWorkbookError(cause any) *Error {
	return newFileError(fmt.Sprintf("not a readable .xlsx workbook (%s)", truncateText(fmt.Sprint(cause))),
		"download it again, unpack it if it is a zip archive, or save it as CSV")
}

func newTooLargeError(subject string, limit int) *Error {
	return newFileError(fmt.Sprintf("%s is larger than %d MiB", subject, limit>>20), "save it as CSV")
}

func readXLSX(file io.ReaderAt, size int64, t *table) error {
	if size > MaxXLSXBytes {
		return newTooLargeError("the workbook", MaxXLSXBytes)
	}
	archive, err := zip.NewReader(file, size)
	if err != nil {
		return newCorruptWorkbookError(err)
	}
	w := &workbook{table: t, zip: archive}
	if err := w.readIndex(); err != nil {
		return err
	}
	var names []string
	var noHeaderErr error
	found := false
	for _, s := range w.sheets {
		names = append(names, s.name)
		if t.Sheet != "" && t.Sheet != s.name {
			continue
		}
		t.sheetState = sheetState{sheet: s.name}
		if err := w.readSheet(s); err != nil {
			return err
		}
		if t.header != nil {
			found = true
			continue
		}
		// A cover or a summary is skipped, but not transfers that lack a header.
		for _, rec := range t.preamble {
			if hasWithdrawalID(rec.cells) || t.hasWholeTransfer(rec.cells) {
				return t.addSheetAndHeader(t.newNoHeaderError())
			}
			t.skipRecord(rec)
		}
		if noHeaderErr == nil || len(t.preamble) > 0 {
			noHeaderErr = t.addSheetAndHeader(t.newNoHeaderError())
		}
	}
	switch {
	case found:
		return nil
	case noHeaderErr != nil:
		return noHeaderErr
	}
	return newFileError(fmt.Sprintf("the workbook has no sheet %q", t.Sheet), fmt.Sprintf("choose one of %q", truncateText(strings.Join(names, ", "))))
}

// readIndex finds the sheets and loads the shared strings.
func (w *workbook) readIndex() error {
	const maxSheets = 1000
	parts, sharedPart := map[string]string{}, ""
	err := w.walkPart("xl/_rels/workbook.xml.rels", func(e xml.StartElement) error {
		target, absolute := strings.CutPrefix(getAttribute(e, "Target"), "/")
		if !absolute {
			target = path.Join("xl", target)
		}
		switch path.Base(getAttribute(e, "Type")) {
		case "worksheet", "chartsheet":
			parts[getAttribute(e, "Id")] = target
		case "sharedStrings":
			sharedPart = target
		}
		return nil
	}, nil, maxIndexBytes)
	if err != nil {
		return err
	}
	err = w.walkPart("xl/workbook.xml", func(e xml.StartElement) error {
		if e.Name.Local == "sheet" {
			if len(w.sheets) == maxSheets {
				return newFileError(fmt.Sprintf("the workbook has more than %d sheets", maxSheets), "save the required sheet as CSV")
			}
			state := getAttribute(e, "state")
			w.sheets = append(w.sheets, worksheet{getAttribute(e, "name"), parts[getAttribute(e, "id")], state != "" && state != "visible"})
		}
		return nil
	}, nil, maxIndexBytes)
	if err != nil || sharedPart == "" {
		return err
	}
	return w.walkPart(sharedPart, nil, func(name string, text []byte) error {
		switch name {
		case "t":
			w.sharedStrings.Write(text)
		case "si":
			w.sharedStringEnds = append(w.sharedStringEnds, int32(w.sharedStrings.Len())) //nolint:gosec // Bounded just below.
		}
		if w.sharedStrings.Len()+4*len(w.sharedStringEnds) > MaxSharedStringBytes {
			return newTooLargeError("the workbook's shared string table", MaxSharedStringBytes)
		}
		return nil
	}, MaxUnzippedBytes)
}

func (w *workbook) readSheet(s worksheet) error {
	var (
		rec          record
		column, size int
		cellType     string
		value        []byte
		lacksResult  bool // the cell has a formula and, so far, no result
	)
	onStart := func(e xml.StartElement) (err error) {
		switch e.Name.Local {
		case "row":
			rec, column, size = record{number: rec.number + 1, cells: rec.cells[:0]}, 0, 0
			if r := getAttribute(e, "r"); r != "" {
				if rec.number, err = strconv.Atoi(r); err != nil {
					return newCorruptWorkbookError(err)
				}
			}
		case "c":
			cellType, value, lacksResult = getAttribute(e, "t"), value[:0], false
			column = parseColumnNumber(getAttribute(e, "r"), column+1)
		}
		return nil
	}
	return w.walkPart(s.part, onStart, func(name string, text []byte) error {
		switch name {
		case "f":
			lacksResult = true
		case "v", "t":
			lacksResult = lacksResult && len(text) == 0 && cellType != "str"
			value = append(value, text...)
			if len(value) > MaxRowBytes {
				return w.addSheetAndHeader(newRowTooLongError(rec.number))
			}
		case "c":
			c, ok := w.parseCell(cellType, string(value))
			if lacksResult {
				c = cell{text: "=(formula without a saved result)"}
			}
			size += len(c.text)
			switch {
			case !ok || c.text != "" && column <= len(rec.cells):
				return w.addSheetAndHeader(newCorruptWorkbookError("invalid cell").withLocation(rec.number, column, string(value)))
			case c.text == "":
				return nil
			case column > MaxColumns || size > MaxRowBytes:
				return w.addSheetAndHeader(newRowTooLongError(rec.number))
			}
			rec.cells = append(append(rec.cells, make([]cell, column-1-len(rec.cells))...), c)
		case "row":
			if s.hidden && w.Sheet == "" && w.header != nil && len(rec.cells) > 0 {
				return w.addSheetAndHeader(newFileError("this hidden sheet contains transfers", "unhide or delete it, or choose a sheet with Options.Sheet"))
			}
			return w.addRecord(rec)
		}
		return nil
	}, MaxUnzippedBytes)
}

func (w *workbook) parseCell(cellType, value string) (cell, bool) {
	switch {
	case value == "":
		return cell{}, true
	case cellType == "s":
		i, err := strconv.Atoi(value)
		if err != nil || i < 0 || i >= len(w.sharedStringEnds) {
			return cell{}, false
		}
		var start int32
		if i > 0 {
			start = w.sharedStringEnds[i-1]
		}
		value = w.sharedStrings.String()[start:w.sharedStringEnds[i]]
	case cellType == "b":
		return cell{text: strconv.FormatBool(value != "0")}, true
	case cellType == "" || cellType == "n":
		if text, ok := formatStoredNumber(value); ok {
			return cell{text, true}, true
		}
	}
	return newTextCell(unescapeControls(value)), true
}

// unescapeControls decodes the format's _xHHHH_ escapes of white space.
func unescapeControls(s string) string {
	if !strings.Contains(s, "_x00") {
		return s
	}
	return controlEscapes.Replace(s)
}

var controlEscapes = strings.NewReplacer("_x000D_", "\r", "_x000A_", "\n", "_x0009_", "\t", "_x005F_", "_")

// parseColumnNumber parses the letters of a reference such as AB12.
func parseColumnNumber(ref string, defaultColumn int) int {
	n := 0
	for i := 0; i < min(len(ref), 4) && 'A' <= ref[i] && ref[i] <= 'Z'; i++ {
		n = n*26 + int(ref[i]-'A') + 1
	}
	if n == 0 {
		return defaultColumn
	}
	return n
}
