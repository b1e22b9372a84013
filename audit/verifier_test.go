package audit

import (
	"bytes"
	"crypto/ed25519"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

func TestEventRules_AgreeWithDescriptors(t *testing.T) {
	streams := map[streamKind]domain.StreamKind{
		accountStream: domain.AccountStream, packetStream: domain.PacketStream, operatorStream: domain.OperatorStream, destinationStream: domain.DestinationStream,
		settlementStream: domain.SettlementStream, batchStream: domain.BatchStream, batchPartStream: domain.BatchPartStream, settingsStream: domain.SettingsStream,
	}
	keys := map[*keyKind]domain.KeyKind{
		noKey: domain.NoKey, claimKey: domain.ClaimKey, payoutKey: domain.PayoutKey, transferKey: domain.TransferKey, batchKey: domain.BatchKey,
		lostWithdrawalKey: domain.RequestKey,
	}
	for _, event := range domain.ListEventTypes() {
		rule, descriptor := eventRules[event.Type()], domain.GetDescriptor(event.Type())
		require.NotNil(t, rule, "call registerRule for %s", event.Type())
		if rule.key.isSingleUse {
			keys[rule.key] = domain.RequestKey
		}
		require.Equal(t, streams[rule.stream], descriptor.Stream, event.Type())
		require.Equal(t, keys[rule.key], descriptor.Key, event.Type())
	}
	require.Len(t, eventRules, len(domain.ListEventTypes()))
}

func TestVerifier_AllowsMissingCauseOnlyAfterEarlierHeads(t *testing.T) {
	for earlierPosition, isAllowed := range map[int64]bool{6: true, 7: false} {
		v := NewVerifier(Options{})
		v.earlierHeads = map[int]eventstore.Head{computeUserShard("ann"): {Cursor: eventstore.Cursor{Position: earlierPosition}}}
		event := &decodedEvent{Event: &eventstore.Event{Position: 7}, serial: 64, share: domain.Share{User: "ann", Currency: "CNY", Amount: 1}}
		v.shard, event.saga = newShardState(v, computeUserShard("ann")), v.sagas.getOrCreateSaga(event)
		require.Nil(t, v.shard.recordStep(event, flagReserved, 0, 0))
		report := v.Finish()
		require.Equal(t, isAllowed, report.OK)
		require.Equal(t, isAllowed, report.DeferredSteps == 1)
	}
}

func TestVerifier_LocatesFailureNotificationWithoutClaim(t *testing.T) {
	v := NewVerifier(Options{})
	event := &decodedEvent{Event: &eventstore.Event{Position: 7}, serial: 64, share: domain.Share{User: "ann", Currency: "CNY", Amount: 1}}
	v.shard, event.saga = newShardState(v, computeUserShard("ann")), v.sagas.getOrCreateSaga(event)
	require.Nil(t, v.shard.checkFailureNotified(event, &domain.FailureNotified{Failure: domain.Failure{Step: domain.StepDeduct, Reason: domain.ReasonCancelled}}))
	report := v.Finish()
	require.ErrorContains(t, report.Err(), "has no share.claimed")
	require.Equal(t, int64(7), report.Violations[0].Position)
}

// starts_at may have nanoseconds, and expires_at then has them too.
func TestVerifier_ClaimIntervalMatchesDomain(t *testing.T) {
	start := time.Date(2027, 2, 5, 16, 0, 0, 0, time.UTC)
	for _, nanos := range []time.Duration{0, 500} {
		spec := domain.PacketSpec{Sender: "ann", Kind: domain.Equal, Currency: "CNY", Amount: 1, Count: 1, TTLSeconds: 1, Prize: domain.Cash, StartsAt: start.Add(nanos)}
		sent := domain.PacketSent{PacketSpec: spec, MaxShare: 1, ExpiresAt: spec.StartsAt.Add(time.Second)}
		for _, after := range []time.Duration{0, time.Microsecond, time.Second, time.Second + time.Microsecond} {
			s := newShardState(NewVerifier(Options{}), 0)
			share := domain.Share{User: "ann", Currency: "CNY", Amount: 1}
			event := &decodedEvent{Event: &eventstore.Event{At: start.Add(after)}, serial: 64, share: share, packet: new(packet)}
			s.pendingDebit, event.saga = &domain.Debited{Share: share}, s.sagas.getOrCreateSaga(event)
			require.Nil(t, s.checkPacketSent(event, &sent))
			_, claimErr := domain.NewPacket(domain.PacketState{Sent: sent}, domain.Secret{}).Claim(domain.ClaimParams{User: "ann"}, event.At)
			violation := s.checkShareClaimed(event, &domain.ShareClaimed{Share: share, Draw: 1, Sender: "ann", ClaimedAt: event.At})
			require.Equal(t, claimErr == nil, violation == nil, "%v and %v: %v, %v", nanos, after, claimErr, violation)
		}
	}
}

func TestJournal_DetectsMismatchWithFinalStates(t *testing.T) {
	v := NewVerifier(Options{})
	v.report.journal.postEvent(&decodedEvent{Event: new(eventstore.Event), from: Deposits, to: Available, share: domain.Share{Currency: "CNY", Amount: 5}})
	v.stateTotals.getOrCreate("CNY")[Deposits].add(5)
	v.stateTotals.getOrCreate("CNY")[Available].add(4)
	require.EqualError(t, v.Finish().Err(), `conservation: 5 "CNY" was posted to available, but the final states sum to 4`)
}

func TestInt128_MatchesBigInt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var actual int128
		expected := new(big.Int)
		for _, n := range rapid.SliceOf(rapid.Int64()).Draw(t, "terms") {
			actual.add(n)
			expected.Add(expected, big.NewInt(n))
		}
		require.Equal(t, expected.String(), actual.toBigInt().String())
	})
}

// A modified checkpoint file is either rejected or decodes to exactly the signed checkpoint.
func FuzzCheckpoint(f *testing.F) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	trusted := key.Public().(ed25519.PublicKey)
	signed := &Checkpoint{Format: checkpointFormat, MadeAt: time.Date(2027, 2, 5, 16, 0, 0, 1000, time.UTC), PublicKey: trusted}
	for shard := range signed.Heads {
		signed.Heads[shard] = SignedHead{int64(shard), eventstore.Hash{byte(shard)}}
	}
	signed.Root = computeMerkleRoot(signed.Heads[:])
	signed.Signature = ed25519.Sign(key, signed.buildSignedMessage())
	text := signed.Text()
	require.NoError(f, new(Checkpoint).parse(text, trusted))

	for old, replacement := range map[string]string{"2027": "2028", `"position": 7`: `"position": 6`, "\n": "\r\n", `"heads"`: `"Heads"`, "01Z": "010Z"} {
		f.Add(uint16(bytes.Index(text, []byte(old))), uint8(len(old)), []byte(replacement))
	}
	f.Fuzz(func(t *testing.T, offset uint16, deleteCount uint8, replacement []byte) {
		from := int(offset) % len(text)
		read := new(Checkpoint)
		if read.parse(bytes.Join([][]byte{text[:from], replacement, text[min(from+int(deleteCount), len(text)):]}, nil), trusted) == nil {
			require.Equal(t, string(text), string(read.Text()))
		}
	})
}
