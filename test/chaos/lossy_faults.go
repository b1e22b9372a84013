package chaos

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/pgcluster"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// A lossy fault replaces the primary with a server that lacks acknowledged events. It ends an
// epoch: the responses so far are checked against the old primary's complete log, and the next
// epoch starts from the prefix of that log that the new primary has.

// A historyLoss describes what one lossy fault removed.
type historyLoss struct {
	events         []*logEntry
	survivingHeads map[int]eventstore.Cursor
	oldHeads       [domain.Shards]eventstore.Cursor
	// published is the relay's cursor on the old primary: Kafka has at least these positions.
	published map[int]eventstore.Cursor
	// observedPositions is, per shard, the highest position that Kafka or a running node is known to have seen.
	observedPositions [domain.Shards]int64
	// lostRequests are the commands whose events were lost, and survivingRequests the most recent keyed commands whose events were not.
	lostRequests, survivingRequests []request
}

// survivingRepeatCount is how many surviving commands are repeated too: a client cannot determine which were lost.
const survivingRepeatCount = 10

func failOverToAsynchronousStandby(fi *faultInjection) error {
	standby, err := fi.getCluster().AddStandby(fi.ctx, pgcluster.Asynchronous)
	if err != nil {
		return err
	}
	standby.PauseReplication()
	fi.payWithdrawal()
	if err := standby.Promote(fi.ctx); err != nil {
		return err
	}
	return fi.loseHistory(standby, false)
}

// restoreToPointInTime restores a base backup and archived WAL. In half of the cases every node is
// restarted, so that only Redis and Kafka know of the lost events.
func restoreToPointInTime(fi *faultInjection) error {
	backup, err := fi.getCluster().TakeBaseBackup(fi.ctx)
	if err != nil {
		return err
	}
	restorePoint, err := fi.getCluster().CreateRestorePoint(fi.ctx)
	if err != nil {
		return err
	}
	fi.payWithdrawal()
	restored, err := fi.getCluster().RestoreToPoint(fi.ctx, backup, restorePoint)
	if err != nil {
		return err
	}
	return errors.Join(fi.loseHistory(restored, fi.random.IntN(2) == 0), backup.Remove())
}

// payWithdrawal requests a withdrawal and waits until the bank has paid it and the relay has published it, so
// that every lossy fault loses at least one completed payment that the product must reserve.
func (fi *faultInjection) payWithdrawal() {
	const amount = 500
	var withdrawal *op
	isAccepted := fi.waitUntil(fi.ctx, checkAvailability, func() error {
		user := pickRandom(fi.random, users) // another user on each attempt, since this one may be frozen
		fi.submitRequest(buildDeposit(fi.random, user, amount))
		withdrawal = fi.submitRequest(fi.bank.buildWithdrawal(fi.random, user, amount, sandbox.Pay))
		if !withdrawal.isSuccess() {
			return fmt.Errorf("no withdrawal succeeds: %s", withdrawal)
		}
		return nil
	})
	if !isAccepted || !fi.waitUntil(fi.ctx, checkAvailability, func() error { return fi.runSettlement(fi.ctx) }) {
		return
	}
	fi.waitUntil(fi.ctx, checkAvailability, func() error {
		if fi.bank.groupTransfersByDestination()[formatDestination(&withdrawal.request)] == nil {
			return fmt.Errorf("the bank receives no transfer for the withdrawal with key %s", withdrawal.key)
		}
		published, err := fi.store.ReadCursors(fi.ctx, bus.RelayReader)
		if shard := withdrawal.user.Shard(); err == nil && published[shard].Position < withdrawal.token[shard] {
			return fmt.Errorf("the relay does not publish position %d of shard %d", withdrawal.token[shard], shard)
		}
		return err
	})
}

// loseHistory makes successor the primary, recovers as an operator would, and restarts the clients.
func (fi *faultInjection) loseHistory(successor *pgcluster.Server, restartNodes bool) error {
	fi.isolatePrimary(fi.database)
	fi.workload.abortClients()
	if restartNodes {
		for _, node := range fi.nodes {
			node.kill()
		}
	}
	loss, err := fi.endEpoch(successor, !restartNodes)
	if err != nil {
		return err
	}
	// The old store caches lost positions, and would record the hold instead of the nodes.
	fi.store.Close()
	if err := fi.openStore(fi.ctx); err != nil {
		return err
	}
	err = fi.redis.runLossyFault(func() error {
		fi.redis.store.Store(fi.store)
		if err := fi.replacePrimary(fi.database, successor); err != nil {
			return err
		}
		if restartNodes {
			if err := fi.startAllNodes(); err != nil {
				return err
			}
		}
		return fi.recoverLedger(loss)
	})
	if err != nil {
		return err
	}
	fi.startClients(fi.ctx)
	return nil
}

func (fi *faultInjection) startAllNodes() error {
	var group errgroup.Group
	for _, node := range fi.nodes {
		group.Go(func() error { return node.start(fi.ctx) })
	}
	return group.Wait()
}

// endEpoch checks the epoch's responses against the isolated primary's log, and truncates the
// checker's log to the heads of successor.
func (fi *faultInjection) endEpoch(successor *pgcluster.Server, nodesSurvive bool) (*historyLoss, error) {
	published, err := fi.readFinalLog(fi.ctx, fi.getCluster().Primary())
	if err != nil {
		return nil, err
	}
	fi.checkResponses()

	loss := &historyLoss{oldHeads: fi.log.heads, published: published}
	if nodesSurvive {
		loss.observedPositions = fi.recorder.getAcknowledgedPositions()
	}
	for shard, cursor := range published {
		loss.observedPositions[shard] = max(loss.observedPositions[shard], cursor.Position)
	}
	err = fi.retryStep(func() (err error) {
		loss.survivingHeads, err = readHeads(fi.ctx, successor)
		return err
	})
	if err != nil {
		return nil, err
	}
	oldLog := fi.log
	if fi.log, err = oldLog.truncate(loss.survivingHeads); err != nil {
		return nil, err
	}
	for shard, events := range oldLog.shards {
		loss.events = append(loss.events, events[loss.survivingHeads[shard].Position:]...)
	}
	fi.report.LostEvents += len(loss.events)

	visited := map[string]bool{}
	for _, o := range fi.recorder.endEpoch() {
		if visited[o.subject] || o.kind == opReuse || len(oldLog.effectsBySubject[o.subject]) == 0 || !o.isSuccess() && !o.outcomeUnknown {
			continue
		}
		visited[o.subject] = true
		if len(fi.log.effectsBySubject[o.subject]) == 0 {
			loss.lostRequests = append(loss.lostRequests, o.request)
		} else if o.key != "" && o.key != autoKey {
			loss.survivingRequests = append(loss.survivingRequests, o.request)
		}
	}
	loss.survivingRequests = loss.survivingRequests[max(0, len(loss.survivingRequests)-survivingRepeatCount):]
	return loss, nil
}

// readFinalLog waits until no transaction runs on the isolated primary, reads the rest of its log,
// and returns the relay's cursors.
func (r *run) readFinalLog(ctx context.Context, primary *pgcluster.Server) (map[int]eventstore.Cursor, error) {
	err := retryWithTimeout(ctx, harnessTimeout, func() error {
		backendCount, err := signalBackends(ctx, primary, "pg_terminate_backend", "true")
		if backendCount > 0 {
			return fmt.Errorf("%d backends still run on the isolated primary", backendCount)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	store, err := eventstore.Open(eventstore.NewSingleDatabaseMap(addURLOptions(primary.URL, testenv.PostgresTimeouts)))
	if err != nil {
		return nil, err
	}
	defer store.Close()
	var published map[int]eventstore.Cursor
	err = retryWithTimeout(ctx, harnessTimeout, func() (err error) {
		if err = r.log.catchUp(ctx, store); err == nil {
			published, err = store.ReadCursors(ctx, bus.RelayReader)
		}
		return err
	})
	return published, err
}

// submitRequest sends req until it gets a definite response or the run's timeout expires.
func (fi *faultInjection) submitRequest(req request) *op {
	ctx, cancel := context.WithTimeout(fi.ctx, fi.StallTimeout)
	defer cancel()
	return fi.recorder.executeRequest(ctx, req)
}
