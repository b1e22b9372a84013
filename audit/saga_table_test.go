package audit

import (
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

func TestSagaEncoding_RoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := saga{
			id:     sagaID{rapid.Int64Min(1).Draw(t, "packet"), rapid.Uint64().Draw(t, "user")},
			amount: rapid.Int64Range(0, domain.MaxAmount).Draw(t, "amount"), flags: sagaFlags(rapid.Uint32().Draw(t, "flags")),
			currency: rapid.Uint16().Draw(t, "currency"), winnerShard: rapid.Uint8Max(domain.Shards-1).Draw(t, "shard"),
		}
		for _, hash := range expected.listHashFields() {
			if rapid.Bool().Draw(t, "hasHash") {
				recordOrMatch(newSagaTable(), hash, "value")
			}
		}
		for i, c := range crossShardDependencies {
			if expected.hasAny(c.group) {
				expected.positions[i] = rapid.Uint32Range(1, math.MaxUint32).Draw(t, "position")
			}
		}
		decoder := sagaDecoder(expected.appendEncoded(expected.appendEncoded(nil)))
		require.Equal(t, []saga{expected, expected}, []saga{decoder.readSaga(), decoder.readSaga()})
		require.Empty(t, decoder)
	})
}

func TestSagaTable_StoresSagaOnlyBetweenItsShards(t *testing.T) {
	const claims, shares = 4000, 20
	var packetSides, winnerSides [domain.Shards][]*decodedEvent
	for i := range int64(claims) {
		event := &decodedEvent{serial: 1<<54 + i/shares, share: domain.Share{User: domain.UserID(strconv.FormatInt(i, 10)), Currency: "CNY", Amount: 100}}
		packet, winner := event.serial%domain.Shards, computeUserShard(event.share.User)
		packetSides[packet], winnerSides[winner] = append(packetSides[packet], event), append(winnerSides[winner], event)
	}
	v, maxAmount, waitingBytes := NewVerifier(Options{}), 0, 0
	for shard := range domain.Shards {
		v.shard = newShardState(v, shard)
		v.sagas.beginShard(shard)
		e := &eventstore.Event{Position: 100_000}
		recordSteps := func(side []*decodedEvent, steps ...sagaFlags) {
			for _, event := range side {
				event.Event, event.saga = e, v.sagas.getOrCreateSaga(event)
				for _, flag := range steps {
					e.Position += 100
					require.Nil(t, v.shard.recordStep(event, flag, 0, 0))
				}
				require.Nil(t, v.shard.checkSamePrize(event, "sender", 0))
			}
		}
		recordSteps(packetSides[shard], flagClaimed, flagDeducted, flagPaid)
		recordSteps(winnerSides[shard], flagReserved, flagIssued, flagNotified)
		v.closeShard()
		waitingBytes = 0
		for _, chunks := range v.sagas.waiting {
			for _, chunk := range chunks {
				waitingBytes += cap(chunk)
			}
		}
		maxAmount = max(maxAmount, waitingBytes)
	}
	require.Zero(t, waitingBytes)
	require.Less(t, maxAmount, 25*claims)
	require.NoError(t, v.Finish().Err())
}
