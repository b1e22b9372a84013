package bench

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/internal/redisx"
)

// trafficCounters holds the cumulative byte and round trip counters of a ledger's servers.
type trafficCounters struct {
	walBytes, databaseBytes, transactions       float64
	redisInputBytes, redisMemory, redisRequests float64
	kafkaBytes, kafkaRecords                    float64
}

func (l *ledger) readTraffic(ctx context.Context, nodes []*process) (t trafficCounters, err error) {
	conn, err := pgx.Connect(ctx, l.postgresURL)
	if err != nil {
		return t, err
	}
	defer func() { _ = conn.Close(ctx) }()
	if err := conn.QueryRow(ctx, `SELECT (pg_current_wal_lsn() - '0/0')::float8, pg_database_size(datid), xact_commit + xact_rollback
		FROM pg_stat_database WHERE datname = current_database()`).Scan(&t.walBytes, &t.databaseBytes, &t.transactions); err != nil {
		return t, err
	}
	redis, err := redisx.Open(l.stack.RedisURL)
	if err != nil {
		return t, err
	}
	defer func() { _ = redis.Close() }()
	info := redis.InfoMap(ctx)
	var errIn, errMemory, errRequests error
	t.redisInputBytes, errIn = strconv.ParseFloat(info.Item("Stats", "total_net_input_bytes"), 64)
	t.redisMemory, errMemory = strconv.ParseFloat(info.Item("Memory", "used_memory"), 64)
	t.redisRequests, errRequests = strconv.ParseFloat(info.Item("Stats", "total_writes_processed"), 64)
	for _, node := range nodes {
		recordBytes, errBytes := node.sumMetric(`hongbao_bus_received_record_bytes_sum{consumer="sagas"}`)
		recordCount, errRecords := node.sumMetric(`hongbao_bus_received_record_bytes_count{consumer="sagas"}`)
		if err := errors.Join(errBytes, errRecords); err != nil {
			return t, err
		}
		t.kafkaBytes += recordBytes
		t.kafkaRecords += recordCount
	}
	return t, errors.Join(info.Err(), errIn, errMemory, errRequests)
}

// printTraffic prints the increase of each counter from before to now, divided by successCount.
func printTraffic(before, now trafficCounters, successCount int64) {
	perSuccess := 1 / float64(successCount)
	fmt.Printf("  Postgres for each: %.0f bytes of WAL, %.0f stored, %.4f transactions\n",
		(now.walBytes-before.walBytes)*perSuccess, (now.databaseBytes-before.databaseBytes)*perSuccess, (now.transactions-before.transactions)*perSuccess)
	fmt.Printf("  Redis for each: %.0f bytes received, %.0f held, %.4f round trips\n",
		(now.redisInputBytes-before.redisInputBytes)*perSuccess, (now.redisMemory-before.redisMemory)*perSuccess, (now.redisRequests-before.redisRequests)*perSuccess)
	fmt.Printf("  Kafka for each: %.0f bytes uncompressed, %.4f records\n", (now.kafkaBytes-before.kafkaBytes)*perSuccess, (now.kafkaRecords-before.kafkaRecords)*perSuccess)
}

// printGroupCommitStats prints the mean size and duration of the node's group commits.
func (p *process) printGroupCommitStats() {
	batches, _ := p.sumMetric("hongbao_batch_commands_count") // a node that has exited fails the scenario elsewhere
	commands, _ := p.sumMetric("hongbao_batch_commands_sum")
	seconds, _ := p.sumMetric("hongbao_batch_duration_seconds_sum")
	fmt.Printf("  a commit holds %.0f commands and takes %.1f ms\n", commands/batches, 1000*seconds/batches)
}
