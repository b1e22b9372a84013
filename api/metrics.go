package api

import (
	"fmt"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/app/loadshed"
)

// Metrics are the request metrics. A gRPC call counts under the route and HTTP status of its operation.
// The labels are route templates, never a value that a caller chooses.
type Metrics struct {
	requests  *prometheus.CounterVec
	durations *prometheus.HistogramVec
	panics    prometheus.Counter
}

// NewMetrics returns the metrics, and registers them unless registry is nil.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	factory := promauto.With(registry)
	return &Metrics{
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "hongbao_http_requests_total", Help: "Completed requests.",
		}, []string{"method", "route", "status"}),
		durations: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "hongbao_http_request_duration_seconds", Help: "Request latency.", Buckets: loadshed.LatencyBuckets,
		}, []string{"method", "route"}),
		panics: factory.NewCounter(prometheus.CounterOpts{Name: "hongbao_http_panics_total", Help: "Handlers that panicked."}),
	}
}

// RecordPanic counts a recovered panic, and returns it as an error with the stack trace.
func (m *Metrics) RecordPanic(value any) error {
	m.panics.Inc()
	return fmt.Errorf("panic: %v\n%s", value, debug.Stack())
}

// RouteMetrics caches the series of one operation. Each series is created on first use.
type RouteMetrics struct {
	operation        *app.Operation
	requests         *prometheus.CounterVec
	getDurations     func() prometheus.Observer
	countersByStatus [600]atomic.Pointer[prometheus.Counter]
}

// NewRouteMetrics returns the metrics of operation.
func (m *Metrics) NewRouteMetrics(operation *app.Operation) *RouteMetrics {
	return &RouteMetrics{operation: operation, requests: m.requests, getDurations: sync.OnceValue(func() prometheus.Observer {
		return m.durations.WithLabelValues(operation.Method, operation.Route)
	})}
}

// Observe records a request that ended with an HTTP status.
func (r *RouteMetrics) Observe(status int, duration time.Duration) {
	r.getDurations().Observe(duration.Seconds())
	counter := r.countersByStatus[status].Load()
	if counter == nil {
		counter = new(r.requests.WithLabelValues(r.operation.Method, r.operation.Route, strconv.Itoa(status)))
		r.countersByStatus[status].Store(counter)
	}
	(*counter).Inc()
}
