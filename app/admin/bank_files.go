package admin

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hongbao-ledger/hongbao/app/settings"
	"github.com/hongbao-ledger/hongbao/channels/bankfile"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/sagas/settlement"
)

// maxPipedFileSize limits a bank file that is read from a pipe, because it is buffered in memory.
const maxPipedFileSize = 128 << 20

// A BankFileRequest names a bank's result file or a channel's statement.
type BankFileRequest struct {
	Path string
	// Options.Currency is replaced by the ledger's withdrawal currency.
	Options bankfile.Options
	// Settings are checked against the ledger's.
	Settings settings.Request
}

// ImportBankFile records the outcomes in a bank's result file.
func (l *Ledger) ImportBankFile(ctx context.Context, request BankFileRequest, onProgress ProgressFunc) (settlement.ImportResult, error) {
	return processBankFile(ctx, l, request, onProgress, func(service *settlement.Service, file settlement.File) (settlement.ImportResult, error) {
		return service.Import(ctx, l.Metadata, file)
	})
}

// ReconcileBankFile compares a statement with the log, and records a report on each of batches.
func (l *Ledger) ReconcileBankFile(ctx context.Context, request BankFileRequest, batches []domain.BatchID, onProgress ProgressFunc) (settlement.ReconcileResult, error) {
	return processBankFile(ctx, l, request, onProgress, func(service *settlement.Service, file settlement.File) (settlement.ReconcileResult, error) {
		result, err := service.Reconcile(ctx, l.Metadata, file, batches)
		if err != nil {
			return result, fmt.Errorf("%s: %w", file.Name, err)
		}
		return result, nil
	})
}

// processBankFile opens the file of request, passes it to process and closes it.
func processBankFile[Result any](
	ctx context.Context, l *Ledger, request BankFileRequest, onProgress ProgressFunc, process func(*settlement.Service, settlement.File) (Result, error),
) (result Result, err error) {
	service, err := l.OpenSettlement(ctx, request.Settings, onProgress)
	if err != nil {
		return result, err
	}
	request.Options.Currency = string(l.Commands.Settings().WithdrawalCurrency)
	file, err := os.Open(request.Path)
	if err != nil {
		return result, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return result, err
	}
	content := io.NewSectionReader(file, 0, info.Size())
	if !info.Mode().IsRegular() {
		piped, err := io.ReadAll(io.LimitReader(file, maxPipedFileSize+1))
		if err != nil {
			return result, err
		}
		if len(piped) > maxPipedFileSize {
			return result, fmt.Errorf("%s is a pipe of more than %d MiB: save it as a file", request.Path, maxPipedFileSize>>20)
		}
		content = io.NewSectionReader(bytes.NewReader(piped), 0, int64(len(piped)))
	}
	return process(service, settlement.File{Name: filepath.Base(request.Path), Content: content, Options: request.Options})
}
