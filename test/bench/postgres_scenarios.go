package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
	"github.com/hongbao-ledger/hongbao/test/pgcluster"
)

// addedRoundTripTime is the network latency between the node and Postgres in runSynchronousStandby.
const addedRoundTripTime = time.Millisecond

// clusterSettings replace the settings of package pgcluster, which are sized for tests.
var clusterSettings = map[string]string{
	"archive_mode": "off", "shared_buffers": "512MB", "wal_buffers": "64MB", "min_wal_size": "1GB", "max_wal_size": "4GB",
}

// preallocateClusterWALSQL is preallocateWALSQL for the 1 MiB WAL segments of package pgcluster.
const preallocateClusterWALSQL = `SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal() FROM generate_series(1, 1024); CHECKPOINT`

// startCluster replaces the database of l with a new cluster, which l reaches through the cluster's proxy.
func (l *ledger) startCluster(ctx context.Context) (*pgcluster.Cluster, error) {
	directory, err := os.MkdirTemp(l.dir, "cluster")
	if err != nil {
		return nil, err
	}
	rollback.Push(ctx, "cluster directory", func() error { return os.RemoveAll(directory) })
	cluster, err := pgcluster.Start(ctx, directory, clusterSettings)
	if err != nil {
		return nil, err
	}
	rollback.Push(ctx, "cluster", cluster.Close)
	l.postgresURL = cluster.URL
	l.env = append(l.env, "HONGBAO_POSTGRES_URL="+cluster.URL)
	return cluster, executeSQL(ctx, cluster.URL, preallocateClusterWALSQL)
}

// runSynchronousStandby compares the paid rate with and without network latency and a synchronous standby. Both
// runs use the proxy, so that both include its CPU time.
func runSynchronousStandby(ctx context.Context, b *bench) error {
	var (
		baselineRate  float64
		roundTripTime time.Duration
	)
	recordRoundTripTime := func(ctx context.Context, l *ledger, loadDone <-chan struct{}) (err error) {
		roundTripTime, err = l.measureRoundTripTime(ctx, loadDone)
		return err
	}
	printRoundTripTime := func() {
		printValue("  median Postgres round trip under load", fmt.Sprintf("%.2f ms", toMilliseconds(roundTripTime)))
	}
	err := b.runPaidScenario(ctx, paidScenario{
		workload: hotWorkload, profileSuffix: "-baseline", runDuringLoad: recordRoundTripTime,
		configureLedger: func(ctx context.Context, l *ledger) error {
			_, err := l.startCluster(ctx)
			return err
		},
		printRows: func(result *paidResult) {
			baselineRate = result.rate
			printValue("claims paid, Postgres behind a proxy", fmt.Sprintf("%.0f/s", result.rate))
			printRoundTripTime()
		},
	})
	if err != nil {
		return err
	}
	return b.runPaidScenario(ctx, paidScenario{
		workload: hotWorkload, runDuringLoad: recordRoundTripTime,
		configureLedger: func(ctx context.Context, l *ledger) error {
			cluster, err := l.startCluster(ctx)
			if err != nil {
				return err
			}
			cluster.Proxy.SetDelay(addedRoundTripTime / 2) // the proxy delays both directions
			_, err = cluster.AddStandby(ctx, pgcluster.Synchronous)
			return err
		},
		printRows: func(result *paidResult) {
			b.printRatio(fmt.Sprintf("claims paid, %s added and a synchronous standby", addedRoundTripTime), result.rate, "without", baselineRate, 0.8)
			printRoundTripTime()
		},
	})
}

// measureRoundTripTime pings Postgres until done is closed, and returns the median. It shows the effective delay
// of the proxy, whose timers can fire late.
func (l *ledger) measureRoundTripTime(ctx context.Context, done <-chan struct{}) (time.Duration, error) {
	conn, err := pgx.Connect(ctx, l.postgresURL)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close(ctx) }()
	var durations []time.Duration
	for {
		start := time.Now()
		if err := conn.Ping(ctx); err != nil {
			return 0, err
		}
		durations = append(durations, time.Since(start))
		select {
		case <-done:
			slices.Sort(durations)
			return loadgen.GetPercentile(durations, 50), nil
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// runOldSnapshot measures how the paid rate changes while a snapshot prevents the removal of dead row versions.
func runOldSnapshot(ctx context.Context, b *bench) error {
	if _, err := b.measureBaseline(ctx, luaBaseline); err != nil {
		return err
	}
	return b.runPaidScenario(ctx, paidScenario{workload: hotWorkload, runDuringLoad: holdSnapshot, printRows: func(result *paidResult) {
		b.printBaselineRatio(fmt.Sprintf("claims paid while a snapshot is held, %s", b.SustainedDuration), result.rate, luaBaseline, 0)
		// The first 5% are excluded, because the consumers are joining their groups.
		b.printRatio("  in the last quarter of the run", result.getRateBetween(0.75, 1), "first quarter", result.getRateBetween(0.05, 0.25), 0)
	}})
}

// holdSnapshot keeps a repeatable-read transaction open until done is closed, as pg_dump does.
func holdSnapshot(ctx context.Context, l *ledger, done <-chan struct{}) error {
	conn, err := pgx.Connect(ctx, l.postgresURL)
	if err != nil {
		return err
	}
	if _, err = conn.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT count(*) FROM pg_class`); err == nil {
		<-done
		_, err = conn.Exec(ctx, `COMMIT`) // fails if the server ended the session early
	}
	return errors.Join(err, conn.Close(ctx))
}
