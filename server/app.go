package server

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/app/inflight"
	"github.com/hongbao-ledger/hongbao/app/loadshed"
	"github.com/hongbao-ledger/hongbao/queries"
)

// startAppDependencies creates the components of the api role, and starts all except the subscription hub.
func (n *Node) startAppDependencies(ctx context.Context) (app.Dependencies, error) {
	c := &n.config
	authenticator, err := auth.New(ctx, n.Store, c.APIKey, c.Tokens, c.Log)
	if err != nil {
		return app.Dependencies{}, err
	}
	startWorkers(ctx, "keys", authenticator.Run)
	startWorkers(ctx, "frozen accounts", n.Commands.LoadFrozenAccounts(ctx))

	reader := queries.NewReader(n.Redis, n.Store, c.TicketTTL, c.Log, n.Metrics)
	startWorkers(ctx, "reader", reader.Run)
	history := queries.NewHistoryQueries(reader, n.Commands.Zone)
	subscriptions := queries.NewSubscriptionHub(reader, c.MaxStreams, n.Metrics)

	loadShedder := loadshed.New(loadshed.Dependencies{
		Store: n.Store, Redis: n.Redis.Client, Reader: reader, Sagas: n.Sagas, Log: c.Log, Metrics: n.Metrics,
	}, c.LoadShedding)
	startWorkers(ctx, "degradation", loadShedder.Run)

	budget := new(inflight.Budget)
	n.Metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hongbao_inflight_bytes", Help: "Bytes reserved for large request bodies and responses.",
	}, func() float64 { return float64(budget.UsedBytes()) }))

	return app.Dependencies{
		Authenticator: authenticator, Limiter: n.limiter, LoadShedder: loadShedder, Budget: budget,
		Commands: n.Commands, Reader: reader, History: history, Subscriptions: subscriptions, Store: n.Store,
	}, nil
}
