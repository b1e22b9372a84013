package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/trace"
	"github.com/hongbao-ledger/hongbao/sagas"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

// The event log that is audited and replayed consists of finished packets, and each user has won several shares.
const (
	sharesPerLogPacket = 20
	eventsPerPacket    = 4 + 6*sharesPerLogPacket
	winsPerUser        = 4
)

// A measurement is a rate that is compared between an event log and one ten times its size.
type measurement struct {
	label string
	rate  float64
}

// runLogTools measures the commands that read the whole event log, which has a million events at the default
// -hold. It writes the log in this process, so the binary must be built from the same source tree.
func runLogTools(ctx context.Context, b *bench) error {
	if _, err := b.measureBaseline(ctx, luaBaseline); err != nil {
		return err
	}
	eventCount := max(int(1e6*b.SustainedDuration.Minutes()), eventsPerPacket)
	small, err := b.measureLogTools(ctx, eventCount)
	if err != nil || !b.IncludesLargeLog {
		return err
	}
	large, err := b.measureLogTools(ctx, 10*eventCount)
	if err != nil {
		return err
	}
	for i, f := range large {
		b.printRatio("ten times the log: "+f.label, f.rate, "small log", small[i].rate, 0.8)
	}
	return nil
}

func (b *bench) measureLogTools(ctx context.Context, approximateEventCount int) (f []measurement, err error) {
	l, err := b.newLedger(ctx)
	if err != nil {
		return f, err
	}
	store, err := eventstore.Open(eventstore.NewSingleDatabaseMap(l.postgresURL))
	if err != nil {
		return f, err
	}
	defer store.Close()
	packetCount := approximateEventCount / eventsPerPacket
	packet, err := fillLog(ctx, store, packetCount)
	if err != nil {
		return f, err
	}
	heads, err := store.ReadHeads(ctx)
	if err != nil {
		return f, err
	}
	var eventCount float64
	for _, head := range heads {
		eventCount += float64(head.Position)
	}
	for _, args := range [][]string{{"audit", "verify"}, {"replay"}, {"replay", "--check"}} {
		resources, err := l.runCommand(ctx, nil, args...)
		if err != nil {
			return f, err
		}
		name := strings.Join(args, " ")
		b.printBaselineRatio(fmt.Sprintf("%s, %.0f events", name, eventCount), eventCount/resources.seconds, luaBaseline, 0)
		b.printPeakMemory(name, resources.peakMemory)
		f = append(f, measurement{name, eventCount / resources.seconds})
	}
	packetSeconds, err := measureMedianSeconds(3*b.RunCount, func() error {
		_, err := l.runCommand(ctx, nil, "audit", "packet", string(packet))
		return err
	})
	if err != nil {
		return f, err
	}
	b.printUpperBound("audit of one packet, with the program's start", 1000*packetSeconds, 1000, "ms")
	f = append(f, measurement{"audits of one packet", 1 / packetSeconds})
	if approximateEventCount <= 1e6 {
		if err := l.measureFileTools(ctx, eventCount); err != nil {
			return f, err
		}
	}
	if !b.IncludesLargeLog {
		return f, nil
	}
	served, err := l.measureNodesOnLog(ctx, int64(packetCount*sharesPerLogPacket))
	return append(f, served...), err
}

// measureFileTools measures an export and the commands that read the exported file. They have no targets.
func (l *ledger) measureFileTools(ctx context.Context, eventCount float64) error {
	empty, err := l.newLedger(ctx)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(l.dir, "*.jsonl")
	if err != nil {
		return err
	}
	defer func() {
		_ = file.Close()
		_ = os.Remove(file.Name())
	}()
	for _, tool := range []struct {
		ledger *ledger
		stdout io.Writer
		args   []string
	}{
		{l, file, []string{"events", "export"}},
		{l, nil, []string{"audit", "verify", "--file", file.Name()}},
		{empty, nil, []string{"events", "import", file.Name()}},
	} {
		resources, err := tool.ledger.runCommand(ctx, tool.stdout, tool.args...)
		if err != nil {
			return err
		}
		name := strings.Join(tool.args[:2], " ")
		l.printBaselineRatio(name+", with a file", eventCount/resources.seconds, luaBaseline, 0)
		l.printPeakMemory(name, resources.peakMemory)
	}
	return nil
}

func measureMedianSeconds(runCount int, run func() error) (float64, error) {
	durations := make([]float64, runCount)
	for i := range durations {
		start := time.Now()
		if err := run(); err != nil {
			return 0, err
		}
		durations[i] = time.Since(start).Seconds()
	}
	slices.Sort(durations)
	return durations[runCount/2], nil
}

// fillLog writes finished packets directly through package commands, and returns the ID of one of them.
func fillLog(ctx context.Context, store *eventstore.Store, packetCount int) (samplePacket domain.PacketID, err error) {
	if err := store.Migrate(ctx); err != nil {
		return "", err
	}
	service := commands.New(store, commands.Config{QueueCapacity: 1 << 17})
	defer service.Close()
	var writers errgroup.Group
	writers.SetLimit(2048)
	for i := range packetCount {
		writers.Go(func() error {
			id, err := createFinishedPacket(ctx, service, i, max(sharesPerLogPacket, packetCount*sharesPerLogPacket/winsPerUser))
			if i == packetCount/2 {
				samplePacket = id
			}
			return err
		})
	}
	if err := writers.Wait(); err != nil {
		return "", err
	}
	// Advance the cursors, vacuum and checkpoint, so that the database resembles a deployment without a backlog.
	heads, err := store.ReadHeads(ctx)
	if err != nil {
		return "", err
	}
	cursors := map[int]eventstore.Cursor{}
	for shard, head := range heads {
		cursors[shard] = head.Cursor
	}
	database := store.GetShardDatabase(0)
	_, vacuumErr := testenv.GetPool(database).Exec(ctx, `VACUUM ANALYZE`)
	_, checkpointErr := testenv.GetPool(database).Exec(ctx, `CHECKPOINT`)
	return samplePacket, errors.Join(vacuumErr, checkpointErr,
		database.AdvanceCursors(ctx, eventstore.CursorAdvance{Reader: bus.RelayReader, To: cursors}),
		database.AdvanceCursors(ctx, eventstore.CursorAdvance{Reader: sagas.Reader, To: cursors}))
}

func createFinishedPacket(ctx context.Context, service *commands.Service, packetIndex, userCount int) (domain.PacketID, error) {
	getUserID := func(i int) domain.UserID { return domain.UserID(fmt.Sprint("user-", uint32(i%userCount)*2654435761)) }
	metadata := commands.Metadata{Actor: "bench", Trace: trace.NewID()}
	sender := getUserID(7 * packetIndex)
	if _, _, err := service.Deposit(ctx, metadata, metadata.Trace, sender, "", sharesPerLogPacket*loadgen.MeanShare); err != nil {
		return "", err
	}
	sent, _, err := service.SendPacket(ctx, metadata, commands.SendRequest{Key: metadata.Trace, Spec: domain.PacketSpec{
		Sender: sender, Kind: domain.Lucky, Amount: sharesPerLogPacket * loadgen.MeanShare, Count: sharesPerLogPacket,
	}})
	if err != nil {
		return "", err
	}
	claims := make([]commands.ClaimRequest, sharesPerLogPacket)
	for i := range claims {
		claims[i] = commands.ClaimRequest{Packet: sent.Packet, ClaimParams: domain.ClaimParams{User: getUserID(packetIndex*sharesPerLogPacket + i)}}
	}
	actions := []*commands.PayoutAction{commands.Reserve, commands.Deduct, commands.Issue, commands.Notify, commands.Pay}
	for _, c := range service.ClaimShares(ctx, metadata, claims...) {
		if c.Err != nil {
			return "", c.Err
		}
		claimed := domain.ShareClaimed{Share: c.Value.Share, Draw: c.Value.Draw, Sender: sender, ClaimedAt: c.Value.ClaimedAt}
		outcome, err := service.ExecutePayoutStep(ctx, &commands.PayoutStep{Claim: claimed, Trace: metadata.Trace, Actions: actions})
		if err != nil {
			return "", err
		}
		if outcome.CompletedCount != len(actions) {
			return "", fmt.Errorf("the payout completed %d of %d actions, with failure %v", outcome.CompletedCount, len(actions), outcome.Failure)
		}
	}
	return sent.Packet, nil
}
