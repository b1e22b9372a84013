package cli_test

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func formatEventIdentities(events []*eventstore.Event) (identities []string) {
	for _, e := range events {
		identities = append(identities, fmt.Sprintf("%02d.%04d %s", e.Shard, e.Position, e.Hash))
	}
	return identities
}

// parseEventIdentities fails on a line that has more than an event's public fields, such as a secret.
func parseEventIdentities(t *testing.T, lines string) []string {
	var events []*eventstore.Event
	for line := range strings.Lines(lines) {
		events = append(events, new(eventstore.Event))
		require.NoError(t, json.Unmarshal([]byte(line), events[len(events)-1], eventstore.LineOptions))
	}
	return formatEventIdentities(events)
}

func TestEvents_ExportTailAndRepublishSelection(t *testing.T) {
	t.Parallel()
	c := testnode.New(t)
	n := c.StartNode(testnode.WithRoles(server.API))
	packet := n.SendPacket("小明", "lucky", 900, 9)
	for i := range 9 {
		n.RequireStatus(http.StatusCreated, n.ClaimShare(packet, fmt.Sprint("user", i)))
		n.DepositFunds(fmt.Sprint("user", i), 1990)
	}
	log := c.ListEvents()
	first, middle := log[len(log)-2], log[len(log)-10] // both are claims
	selectIdentities := func(matches func(*eventstore.Event) bool) []string {
		return slices.Sorted(slices.Values(formatEventIdentities(slices.DeleteFunc(slices.Clone(log), func(e *eventstore.Event) bool { return !matches(e) }))))
	}
	formatTime := func(e *eventstore.Event) string { return e.At.In(c.LoadZone()).Format(time.RFC3339Nano) }
	shard := fmt.Sprint(middle.Shard)
	for flags, matches := range map[string]func(*eventstore.Event) bool{
		"--shard " + shard:                     func(e *eventstore.Event) bool { return e.Shard == middle.Shard },
		"--stream packet/" + packet:            func(e *eventstore.Event) bool { return e.Stream == middle.Stream },
		"--type packet.sent,account.deposited": func(e *eventstore.Event) bool { return e.Type == "packet.sent" || e.Type == "account.deposited" },
		"--since 2020-01-01":                   func(*eventstore.Event) bool { return true },
		"--until 2020-01-01":                   func(*eventstore.Event) bool { return false },

		"--since " + formatTime(middle) + " --until " + formatTime(first): func(e *eventstore.Event) bool { return !e.At.Before(middle.At) && e.At.Before(first.At) },
		"--from-position 2 --to-position 4 --shard " + shard: func(e *eventstore.Event) bool {
			return e.Shard == middle.Shard && e.Position >= 2 && e.Position <= 4
		},
	} {
		require.Equal(t, selectIdentities(matches), parseEventIdentities(t, c.RunCommand(strings.Fields("events export "+flags)...).RequireExitCode(0)), flags)
	}
	for _, flags := range []string{"--shard 64", "--type claim", "--since 01/02/2025", "--stream=", "--from-position 3", "--since 2025-01-02 --until 2025-01-02"} {
		c.RunCommand(strings.Fields("events export " + flags)...).RequireExitCode(2)
	}
	c.RunCommand("events", "export", "--stream", "小明").RequireExitCode(1)

	topic := c.Config.Namespace + ".newcomer"
	require.Contains(t, c.RunCommand("events", "republish", "--topic", topic, "--since", formatTime(middle)).RequireExitCode(0), "Published 10 events")
	kafkaConfig := c.Config.Kafka
	options := []kgo.Opt{kgo.SeedBrokers(kafkaConfig.Brokers...), kgo.ConsumeTopics(topic)}
	if kafkaConfig.User != "" {
		options = append(options, kgo.SASL(plain.Auth{User: kafkaConfig.User, Pass: kafkaConfig.Password}.AsMechanism()))
	}
	consumer, err := kgo.NewClient(options...)
	require.NoError(t, err)
	defer consumer.Close()
	var published []*eventstore.Event
	testenv.WaitUntil(t, "the records", func() bool {
		for _, record := range consumer.PollFetches(nil).Records() { //nolint:staticcheck // no context is how to poll without waiting
			events, err := bus.DecodeRecord(record.Value)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(events[0].Shard), string(record.Key))
			published = append(published, events...)
		}
		return len(published) >= 10
	})
	require.ElementsMatch(t, formatEventIdentities(log[len(log)-10:]), formatEventIdentities(published))
	require.Contains(t, c.RunCommand("events", "export", "--type", "operator.acted").RequireExitCode(0), `"action":"republish","target":"`+topic+" since=")

	fromNow := testnode.SpawnBinary(t, c.BuildEnv(), "events", "tail", "--type", "packet.sent")
	fromStart := testnode.SpawnBinary(t, c.BuildEnv(), "events", "tail", "--type", "packet.sent", "--since", "2020-01-01")
	testenv.WaitUntil(t, "tail to start", func() bool { return fromNow.Stderr.String() != "" })
	second := n.SendPacket("sender", "equal", 5, 5)
	log = c.ListEvents()
	for expectedCount, tail := range map[int]*testnode.Process{1: fromNow, 2: fromStart} {
		testenv.WaitUntil(t, "the packets", func() bool { // Events of different shards are not ordered by time.
			stdout := tail.Stdout.String()
			return strings.Contains(stdout, second) && strings.Count(stdout, "\n") >= expectedCount
		})
		identities := parseEventIdentities(t, tail.Signal(syscall.SIGINT).RequireExitCode(0))
		require.Len(t, identities, expectedCount)
		require.Subset(t, formatEventIdentities(log), identities)
	}
}
