package audit

import (
	"context"
	"errors"
	"io"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// VerifyExport checks a full export. It returns an error only if the input cannot be read; a corrupt file is a
// violation in the report, with its line.
func VerifyExport(ctx context.Context, reader io.Reader, options Options) (*Report, error) {
	v := NewVerifier(options)
	_, err := eventstore.ReadExport(ctx, reader, v.Add)
	lineErr, isCorrupt := errors.AsType[*eventstore.LineError](err)
	switch {
	case err != nil && !isCorrupt:
		return nil, err
	case isCorrupt && v.Sync() == nil:
		v.report.addViolation(&Violation{Rule: RuleFile, Detail: lineErr.Err.Error(), Line: lineErr.Line})
	}
	return v.Finish(), nil
}
