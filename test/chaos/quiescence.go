package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// watchCursors verifies that a read model's cursor regresses only after a Redis fault or lost history.
func (r *run) watchCursors(ctx context.Context) {
	maxPositions, lossSequence := map[int]int64{}, int64(0)
	var history eventstore.HistoryID
	for sleepContext(ctx, 100*time.Millisecond) {
		cursors, _ := r.redis.readCursors(ctx)           // a partial result is sufficient
		currentHistory := r.redis.store.Load().History() // another history has other keys
		if currentSequence := r.redis.lossSequence.Load(); currentSequence != lossSequence || currentSequence%2 == 1 || currentHistory != history {
			clear(maxPositions)
			lossSequence = currentSequence
			history = currentHistory
			continue
		}
		for shard, cursor := range cursors {
			if cursor.Position < maxPositions[shard] {
				r.report.recordViolation(checkCursors, "the cursor of shard %d regressed from position %d to %d", shard, maxPositions[shard], cursor.Position)
			}
			maxPositions[shard] = cursor.Position
		}
	}
}

// verifySagasEnded returns nil once the service has no automatic work left.
func (r *run) verifySagasEnded(ctx context.Context) error {
	if err := r.log.catchUp(ctx, r.store); err != nil {
		return err
	}
	if r.log.unbatchedCount > 0 {
		return errors.Join(errors.New("some withdrawals are in no batch"), r.runSettlement(ctx))
	}
	for sagaName := range r.log.openSagas {
		return fmt.Errorf("%s and %d other sagas have not completed", sagaName, len(r.log.openSagas)-1)
	}
	if err := r.verifyCaughtUp(r.store.ReadCursors(ctx, sagas.Reader)); err != nil {
		return fmt.Errorf("sagas: %w", err)
	}
	return r.store.ForEachDatabase(func(db *eventstore.Database) error {
		var openTask string
		err := testenv.GetPool(db).QueryRow(ctx, `SELECT coalesce(min(key || ' is ' || state || ': ' || cause), '') FROM tasks
			WHERE state = 'waiting' AND due_at < now() + interval '1 hour' OR state = 'parked' AND kind <> 'webhook'
			   OR shard NOT IN (SELECT shard FROM heads)`).Scan(&openTask)
		if openTask != "" {
			return errors.New("task " + openTask)
		}
		return err
	})
}

func (r *run) verifyCaughtUp(cursors map[int]eventstore.Cursor, err error) error {
	for shard, head := range r.log.heads {
		if err == nil && cursors[shard] != head {
			return fmt.Errorf("the cursor of shard %d is at position %d, but the log's head is at %d", shard, cursors[shard].Position, head.Position)
		}
	}
	return err
}

func (r *run) verifyModelsCaughtUp(ctx context.Context) error {
	if err := r.log.catchUp(ctx, r.store); err != nil {
		return err
	}
	if err := r.store.Check(ctx); err != nil { // reads the current epoch
		return err
	}
	for _, sink := range r.redis.newSinks() {
		if err := r.verifyCaughtUp(sink.ReadCursors(ctx)); err != nil {
			return fmt.Errorf("read models: %w", err)
		}
	}
	return nil
}

// verifyKafkaDelivery writes to every user's shard, and returns nil if all events arrive without a read from
// Postgres.
func (r *run) verifyKafkaDelivery(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.StallTimeout)
	defer cancel()
	readRefillCounts := func() (map[string]float64, error) {
		counts := map[string]float64{}
		for _, consumer := range []string{"projections", "sagas"} {
			var err error
			if counts[consumer], err = r.sumMetric(ctx, `hongbao_bus_refilled_events_total{consumer="`+consumer+`"}`); err != nil {
				return nil, err
			}
		}
		return counts, nil
	}
	before, err := readRefillCounts()
	if err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(rand.Uint64(), 0))
	var deposits sync.WaitGroup
	for _, user := range users {
		req := buildDeposit(random, user, 1)
		deposits.Go(func() { r.recorder.executeRequest(ctx, req) })
	}
	deposits.Wait()
	if err := retryWithTimeout(ctx, r.StallTimeout, func() error {
		return errors.Join(r.verifyModelsCaughtUp(ctx), r.verifyCaughtUp(r.store.ReadCursors(ctx, sagas.Reader)))
	}); err != nil {
		return err
	}
	after, err := readRefillCounts()
	if err == nil && !maps.Equal(before, after) {
		return fmt.Errorf("consumers still read events from Postgres: the refill counts changed from %v to %v", before, after)
	}
	return err
}

// finalState is the state that the API returns after the deployment has quiesced.
type finalState struct {
	accounts map[domain.UserID]responseBody
	packets  map[domain.PacketID]responseBody // with their claims as items
}

// readFinalState reads every account, packet and claim, without a token.
func (r *run) readFinalState(ctx context.Context) (*finalState, error) {
	f := &finalState{accounts: map[domain.UserID]responseBody{}, packets: map[domain.PacketID]responseBody{}}
	reader := newRecorder(r.nodes, r.report)
	readResource := func(path string) responseBody {
		ctx, cancel := context.WithTimeout(ctx, r.StallTimeout)
		defer cancel()
		o := reader.executeRequest(ctx, request{path: path})
		if o.status != http.StatusOK {
			r.report.recordViolation(checkReadModels, "GET %s: %d %s", path, o.status, o.code)
		}
		return o.result
	}
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(clientCount)
	for _, user := range users {
		f.accounts[user] = readResource(formatAccountPath(user))
	}
	for e := range r.log.all {
		if sent, ok := e.payload.(domain.PacketSent); ok {
			reads.Go(func() error {
				packet := readResource(formatPacketPath(sent.Packet))
				packet.Items = readResource(formatPacketPath(sent.Packet) + "/claims?limit=1000").Items
				mu.Lock()
				defer mu.Unlock()
				f.packets[sent.Packet] = packet
				return ctx.Err()
			})
		}
	}
	return f, reads.Wait()
}
