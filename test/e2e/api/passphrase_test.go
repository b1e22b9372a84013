package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/server"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestPassphrase_MatchesAcrossKeyboardsAndReleases(t *testing.T) {
	t.Parallel()
	const passphrase = "i ❤\ufe0f you"
	c := testnode.New(t)
	n := c.StartNode(testnode.WithRoles(server.API))
	n.DepositFunds("ann", 20)

	// The released version stored digests of the passphrase with its variation selector.
	spec := domain.PacketSpec{Sender: "ann", Kind: domain.Equal, Amount: 20, Count: 2}.WithDefaults()
	draft := domain.SendPacketParams{Spec: spec, Passphrase: passphrase, Secret: domain.Secret{1}}
	var sent domain.PacketSent
	c.AppendEvent(spec.Sender.Shard(), eventstore.FormatAccountStream("ann"), func(e, last *eventstore.Event) {
		var state domain.AccountState
		require.NoError(t, last.DecodeState(&state))
		account := domain.NewAccount("ann", state)
		debited, event, err := account.Send(draft, domain.DefaultRules(), e.At, domain.GetDay(e.At, c.LoadZone()))
		require.NoError(t, err)
		account.Apply(debited)
		require.NoError(t, e.Encode(debited, account.State()))
		sent = event
	})
	sent.Request = draft.Secret.Digest(eventstore.HashRequest("send", "ann", &spec, passphrase).String())
	c.AppendEvent(spec.Sender.Shard(), eventstore.FormatPacketStream(sent.Packet), func(e, _ *eventstore.Event) {
		e.Key, e.Secret = eventstore.FormatRequestKey("send", "ann", "k"), draft.Secret[:]
		require.NoError(t, e.Encode(sent, domain.PacketCounters{}))
	})

	send := func(passphrase, key string) *testnode.Response {
		return n.Post("/v1/packets", M{"sender_id": "ann", "kind": "equal", "amount": 20, "count": 2, "passphrase": passphrase}, keyHeader, key)
	}
	require.EqualValues(t, sent.Packet, n.RequireStatus(201, send(passphrase, "k")).GetString("id"))
	n.RequireProblem(422, "idempotency_key_reused", send("another", "k"))
	n.RequireProblem(400, "invalid_request", send("\u200b\ufe0f", "invisible"))

	for _, packet := range []string{string(sent.Packet), n.SendPacket("bob", "equal", 20, 2, M{"passphrase": passphrase})} {
		path := "/v1/packets/" + packet + "/claims"
		n.RequireProblem(403, "wrong_passphrase", n.Post(path, M{"user_id": "guesser", "passphrase": "i you"}))
		n.RequireStatus(201, n.Post(path, M{"user_id": "exact", "passphrase": passphrase}))
		n.RequireStatus(201, n.Post(path, M{"user_id": "look-alike", "passphrase": "I ❤ you"}))
	}
}
