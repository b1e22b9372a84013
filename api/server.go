// Package api is the HTTP transport. A handler decodes a request, calls one use case of package app,
// and encodes the result. openapi.yaml describes every route, and tests validate responses against it.
package api

import (
	"cmp"
	"context"
	_ "embed"
	"log/slog"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/hongbao-ledger/hongbao/api/console"
	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/app/inflight"
	"github.com/hongbao-ledger/hongbao/domain"
)

// OpenAPI is the specification of the HTTP interface.
//
//go:embed openapi.yaml
var OpenAPI []byte

// Config configures a Server.
type Config struct {
	// App is nil on a node without the api role, which serves only the health probes.
	App     *app.Service
	Metrics *Metrics
	Log     *slog.Logger
	// CheckReady returns why the node should receive no traffic, or nil.
	CheckReady func(context.Context) error
	// HeartbeatInterval is the maximum idle time of an event stream. Default DefaultHeartbeat.
	HeartbeatInterval time.Duration
	// HasPlayground adds the playground to the console.
	HasPlayground bool
}

// A Server is the http.Handler of the API.
type Server struct {
	http.Handler

	app               *app.Service
	metrics           *Metrics
	reporter          *app.ErrorReporter
	budget            *inflight.Budget
	heartbeatInterval time.Duration
}

// NewServer returns a Server with all its routes.
func NewServer(config Config) *Server {
	engine := NewEngine()
	s := &Server{
		Handler: engine, app: config.App, metrics: config.Metrics, reporter: app.NewErrorReporter(config.Log),
		budget: new(inflight.Budget), heartbeatInterval: cmp.Or(config.HeartbeatInterval, DefaultHeartbeat),
	}
	healthy := map[string]string{"status": "ok"}
	engine.NoRoute(s.wrapHandler(func(*exchange) error { return domain.ErrNotFound.WithDetailf("no route has this method and path") }))
	engine.GET("/healthz", s.wrapHandler(func(x *exchange) error { return x.writeResult(healthy, nil) }))
	engine.GET("/readyz", s.wrapHandler(func(x *exchange) error { return x.writeResult(healthy, config.CheckReady(x.context())) }))
	if s.app == nil {
		return s
	}
	s.budget = s.app.Budget()
	engine.GET("/openapi.yaml", func(c *gin.Context) { c.Data(http.StatusOK, "application/yaml", OpenAPI) })
	engine.GET(console.Path+"*file", gin.WrapH(console.Handler(config.HasPlayground)))
	for _, path := range []string{"/", "/console"} {
		engine.GET(path, func(c *gin.Context) { c.Redirect(http.StatusFound, console.Path) })
	}
	for operation, handle := range s.listHandlers() {
		engine.Handle(operation.Method, operation.Route, s.wrapOperation(operation, handle))
	}
	return s
}

// NewEngine returns a router with no routes.
func NewEngine() *gin.Engine {
	engine := gin.New()
	// An id may contain any character, so paths are matched escaped, and exchange.getPathParam decodes them.
	engine.UseEscapedPath, engine.UnescapePathValues, engine.RedirectTrailingSlash = true, false, false
	return engine
}

func init() { gin.SetMode(gin.ReleaseMode) }

// NewHTTPServer returns a server whose timeouts bound every slow client.
func NewHTTPServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: handler, MaxHeaderBytes: 32 << 10, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ReadTimeout: 15 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ConnContext: limitSendQueue,
		// HTTP/2 buffers a body before its handler has reserved it.
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerConnection: 256 << 10},
	}
}

type handler func(*exchange) error

// wrapOperation begins the call before handle reads the body, and records the route's metrics.
func (s *Server) wrapOperation(operation *app.Operation, handle handler) gin.HandlerFunc {
	metrics := s.metrics.NewRouteMetrics(operation)
	serve := s.wrapHandler(func(x *exchange) error {
		if err := s.app.Begin(&x.call, operation); err != nil {
			return err
		}
		if err := x.parseQuery(operation.Name); err != nil {
			return err
		}
		return handle(x)
	})
	return func(c *gin.Context) {
		start := time.Now()
		serve(c)
		metrics.Observe(c.Writer.Status(), time.Since(start))
	}
}

// wrapHandler writes an error or a panic of handle as a problem.
func (s *Server) wrapHandler(handle handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		x := &exchange{gin: c}
		x.call = app.Call{Authorization: x.getHeader("Authorization"), Traceparent: x.getHeader("Traceparent"), Reservation: s.budget.NewReservation("")}
		defer x.call.Reservation.Release()
		defer func() {
			if value := recover(); value != nil {
				s.writeProblem(x, s.metrics.RecordPanic(value))
			}
		}()
		if err := handle(x); err != nil {
			s.writeProblem(x, err)
		}
		if x.hasUnreadBody {
			x.discardBody()
		}
	}
}
