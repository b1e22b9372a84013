package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// A progressBar shows progress through events or rows whose total may grow. It does nothing unless standard error
// is a terminal.
type progressBar struct {
	mu    sync.Mutex
	bar   *progressbar.ProgressBar
	total int64
}

func newProgressBar(description, unit string) *progressBar {
	if !isTerminal(os.Stderr) {
		return &progressBar{}
	}
	return &progressBar{bar: progressbar.NewOptions64(-1,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(description), progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString(unit),
		progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionSetWidth(20))}
}

func (b *progressBar) addProgress(completedCount, discoveredCount int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bar == nil {
		return
	}
	b.total += discoveredCount
	if discoveredCount > 0 {
		b.bar.ChangeMax64(b.total)
	}
	_ = b.bar.Add64(completedCount) // A rendering error must not stop the command.
}

// clear removes the bar permanently.
func (b *progressBar) clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bar != nil {
		_ = b.bar.Clear()
		b.bar = nil
	}
}

// migrateWithProgress is Store.Migrate. It shows the progress of a conversion on standard error: as a bar on a
// terminal, and otherwise as a line every few seconds.
func migrateWithProgress(store *eventstore.Store, ctx context.Context) error {
	bar := newProgressBar("convert", "events")
	defer bar.clear()
	store.OnConversionProgress = bar.addProgress
	if !isTerminal(os.Stderr) {
		store.OnConversionProgress = eventstore.ThrottleConversionProgress(func(convertedCount, totalCount int64) {
			fmt.Fprintf(os.Stderr, "Converted %d of %d events to segments.\n", convertedCount, totalCount)
		})
	}
	return store.Migrate(ctx)
}
