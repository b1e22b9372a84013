package server

import (
	"context"
	"fmt"

	"github.com/hongbao-ledger/hongbao/app/recovery"
)

// startRecovery checks for lost history before the node writes, serves or pays anything.
func (n *Node) startRecovery(ctx context.Context) error {
	sources := recovery.Sources{Store: n.Store, Redis: &n.Redis}
	if len(n.config.Kafka.Brokers) > 0 {
		sources.Kafka = &n.config.Kafka
	}
	n.monitor = recovery.NewMonitor(sources, n.Commands, n.config.Log, n.Metrics)
	if err := n.monitor.CheckAtStartup(ctx); err != nil {
		return fmt.Errorf("record that the database was restored: %w", err)
	}
	startWorkers(ctx, "recovery", n.monitor.Run)
	return nil
}
