package bankfile

import (
	"bufio"
	"encoding/xml"
	"errors"
	"io"
)

const (
	maxIndexBytes = 16 << 20 // the parts that list a workbook's sheets
	maxTokenBytes = 1 << 20
	maxDepth      = 64
)

// walkPart streams one part of the workbook. It calls onStart at the start of each element, and onEnd, with the
// element's text, at its end. Either may be nil.
func (w *workbook) walkPart(part string, onStart func(xml.StartElement) error, onEnd func(name string, text []byte) error, limit int) error {
	file, err := w.zip.Open(part)
	if err != nil {
		return newCorruptWorkbookError(err)
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return newCorruptWorkbookError(err)
	}
	// archive/zip fails a part that exceeds its declared size, so the declaration can be trusted.
	if size := info.Size(); size < 0 || size > int64(limit) {
		return newTooLargeError("the unzipped part "+truncateText(part), limit)
	}
	w.unzippedBytes += info.Size()
	if w.unzippedBytes > MaxUnzippedBytes {
		return newTooLargeError("the unzipped workbook", MaxUnzippedBytes)
	}
	// The decoder buffers a whole token in memory, so the read limit is reset for each token.
	limitedReader := &io.LimitedReader{R: file}
	decoder := xml.NewDecoder(bufio.NewReaderSize(limitedReader, 32<<10))
	var text []byte
	depth, inPhonetic, hasRoot := 0, false, false
	for {
		limitedReader.N = maxTokenBytes
		token, err := decoder.Token()
		switch {
		case limitedReader.N == 0 || len(text) > maxTokenBytes || depth > maxDepth:
			return w.addSheetAndHeader(newCorruptWorkbookError("an XML element is larger than 1 MiB or nested more than 64 deep"))
		case errors.Is(err, io.EOF) && hasRoot:
			return nil
		case err != nil:
			return w.addSheetAndHeader(newCorruptWorkbookError(err))
		}
		switch e := token.(type) {
		case xml.StartElement:
			depth++
			text = text[:0]
			hasRoot = true
			// An rPh element is a phonetic annotation, which is not part of the text.
			inPhonetic = inPhonetic || e.Name.Local == "rPh"
			if onStart != nil {
				err = onStart(e)
			}
		case xml.CharData:
			text = append(text, e...)
		case xml.EndElement:
			if onEnd != nil && !inPhonetic {
				err = onEnd(e.Name.Local, text)
			}
			depth--
			text = text[:0]
			inPhonetic = inPhonetic && e.Name.Local != "rPh"
		}
		if err != nil {
			return err
		}
	}
}

func getAttribute(e xml.StartElement, name string) string {
	for _, a := range e.Attr {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}
