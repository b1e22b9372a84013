// Package reload applies one document each time it changes at its source. If the document is rejected, empty,
// missing or unreachable, the last valid one stays in effect.
//
// A source is one of
//
//	/etc/hongbao/rules.yaml        a file
//	redis:KEY                      a string key in the service's own Redis
//	etcd://[user:password@]host:2379/KEY[?addr=host2:2379&addr=...]
//	etcds://...[?cacert=FILE][&cert=FILE&key=FILE]   the same over TLS
//
// The etcd key is the URL's whole path, with its leading slash.
//
// Every source is polled once per second by name, so a file that is replaced by a rename or a symlink swap, a
// restored Redis and a compacted etcd need no special case. A change is applied when two consecutive reads agree,
// which skips a partially written file.
//
// Metrics: hongbao_reload_total{result="applied|refused|unreadable"} counts each new document or read failure
// once; hongbao_reload_stale is 1 while the source differs from the document in effect.
package reload

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/redis/go-redis/v9"
)

const (
	maxDocumentSize = 1 << 20
	readTimeout     = 5 * time.Second
)

// Options are all optional.
type Options struct {
	Redis      redis.UniversalClient // needed for a redis: source; it stays open
	Interval   time.Duration         // polling interval; default 1 s
	Log        *slog.Logger          // default slog.Default()
	Registerer prometheus.Registerer // default: metrics are not registered
}

// A Watcher polls one source until it is closed.
type Watcher struct {
	source        source
	apply         func([]byte) error
	log           *slog.Logger
	reloadCounter *prometheus.CounterVec
	staleGauge    prometheus.Gauge
	stop          context.CancelFunc
	done          chan struct{}

	lastRead      []byte // the result of the last read
	lastEvaluated []byte // the document last passed to apply
	isRejected    bool   // whether apply rejected lastEvaluated
	isUnreadable  bool
}

// Watch applies the document now, and fails if it cannot be read or is rejected. It then calls apply
// for each change, one call at a time, until Close or the end of ctx. apply must change nothing
// when it returns an error, and must not alter the bytes. A document is at most 1 MiB.
func Watch(ctx context.Context, name string, apply func(document []byte) error, options Options) (*Watcher, error) {
	src, err := openSource(name, options.Redis)
	if err != nil {
		return nil, err
	}
	document, err := readDocument(ctx, src)
	if err == nil {
		err = apply(document)
	}
	if err != nil {
		src.close()
		return nil, fmt.Errorf("%s: %w", src.name, err)
	}

	factory := promauto.With(options.Registerer)
	w := &Watcher{
		source: src, apply: apply, lastRead: document, lastEvaluated: document, done: make(chan struct{}),
		log: cmp.Or(options.Log, slog.Default()).With("labels.source", src.name),
		reloadCounter: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "hongbao_reload_total", Help: "Documents applied or rejected, and times the source became unreadable.",
		}, []string{"result"}),
		staleGauge: factory.NewGauge(prometheus.GaugeOpts{
			Name: "hongbao_reload_stale", Help: "1 while the source is rejected or unreadable and the last valid document stays in effect.",
		}),
	}
	w.reloadCounter.WithLabelValues("applied").Inc()
	w.reloadCounter.WithLabelValues("refused")
	w.reloadCounter.WithLabelValues("unreadable")
	ctx, w.stop = context.WithCancel(ctx)
	go w.run(ctx, cmp.Or(options.Interval, time.Second))
	return w, nil
}

// Close returns once apply will not be called again.
func (w *Watcher) Close() {
	w.stop()
	<-w.done
}

func (w *Watcher) run(ctx context.Context, interval time.Duration) {
	defer close(w.done)
	defer w.source.close()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval): // A ticker would not keep two reads a full interval apart.
			w.poll(ctx)
		}
	}
}

func (w *Watcher) poll(ctx context.Context) {
	document, err := readDocument(ctx, w.source)
	if ctx.Err() != nil {
		return
	}
	isStable := bytes.Equal(document, w.lastRead)
	w.lastRead = document
	switch {
	case !isStable:
		return
	case err != nil && !w.isUnreadable:
		w.reloadCounter.WithLabelValues("unreadable").Inc()
		w.log.Error("cannot read the document; the last valid one stays in effect", "error.message", err.Error())
	case err == nil && !bytes.Equal(document, w.lastEvaluated):
		w.applyDocument(document)
	}
	w.isUnreadable = err != nil
	if w.isUnreadable || w.isRejected {
		w.staleGauge.Set(1)
	} else {
		w.staleGauge.Set(0)
	}
}

func (w *Watcher) applyDocument(document []byte) {
	err := w.apply(document)
	w.lastEvaluated, w.isRejected = document, err != nil
	if err != nil {
		w.log.Error("document rejected; the last valid one stays in effect", "error.message", err.Error())
		w.reloadCounter.WithLabelValues("refused").Inc()
		return
	}
	w.log.Info("document applied")
	w.reloadCounter.WithLabelValues("applied").Inc()
}

func readDocument(ctx context.Context, src source) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	document, err := src.read(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(document) > maxDocumentSize:
		return nil, errors.New("the document is over 1 MiB")
	case len(bytes.TrimSpace(document)) == 0:
		// A truncated file or a flushed Redis must not mean "all defaults", which would end a configured pause.
		return nil, errors.New("the document is missing or empty")
	}
	return document, nil
}
