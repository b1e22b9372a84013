package commands

import (
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// A transaction gives one command's decide function access to the loaded state, and records its events.
type transaction struct {
	committer *committer
	command   *command
	rules     domain.Rules
	now       time.Time
	// destination, if set, is stored with the next event.
	destination *domain.SaltedDestination
}

// begin directs the transaction to the state of c, and to the time of its shard's next event.
func (t *transaction) begin(c *command) {
	t.command = c
	t.now = t.committer.appender.Now(c.shard)
}

func (t *transaction) account() *domain.Account { return t.command.entries.account.account }
func (t *transaction) history() domain.History  { return t.command.entries.key.history }
func (t *transaction) today() domain.Day        { return domain.GetDay(t.now, t.committer.Zone()) }

func (t *transaction) packet() (*domain.Packet, error) {
	if p := t.command.entries.packet.packet; p != nil {
		return p, nil
	}
	return nil, domain.ErrNotFound
}

// markReplayed marks the command as one that an earlier request has executed.
func (t *transaction) markReplayed() { t.command.result.Replayed = true }

// record applies event to the aggregate that its descriptor names, and appends it. A nil event marks the command as
// a replay. The sender's refund and a packet's last event are recorded together with the event that causes them.
func (t *transaction) record(event domain.Event) {
	if event == nil {
		t.markReplayed()
		return
	}
	switch entries := &t.command.entries; domain.GetDescriptor(event.Type()).Stream {
	case domain.AccountStream:
		t.account().Apply(event)
		t.appendEvent(entries.account, event, t.account().State(), nil)
	case domain.PacketStream:
		packet := entries.packet.packet
		packet.Apply(event)
		t.appendEvent(entries.packet, event, &packet.State().Counters, nil)
		if refund, ok := packet.Refund(event); ok {
			t.record(refund)
		}
		if finished, ok := packet.Finish(t.now); ok {
			t.record(finished)
		}
	default:
		t.recordWithState(event, struct{}{})
	}
}

// recordWithState appends event to the command's additional stream, whose state becomes stateAfter.
func (t *transaction) recordWithState(event domain.Event, stateAfter any) {
	t.appendEvent(t.command.entries.stream, event, stateAfter, nil)
}

// openPacket records the first event of a new packet.
func (t *transaction) openPacket(sent domain.PacketSent, secret domain.Secret) {
	cache := t.committer.cache
	e := cache.getOrCreateEntry(eventstore.FormatPacketStream(sent.Packet), t.command.shard)
	cache.resetEntry(e)
	cache.hasPackets[e.shard] = true
	e.packet = domain.NewPacket(domain.PacketState{Sent: sent}, secret)
	e.firstPosition = t.appendEvent(e, sent, domain.PacketCounters{}, secret[:])
	cache.trackSpecSize(e, &sent.PacketSpec)
	cache.trackSpecSize(t.command.entries.key, &sent.PacketSpec)
}

// appendEvent stores event under the command's key, if it has one and the event's descriptor has a key kind.
func (t *transaction) appendEvent(stream *cacheEntry, event domain.Event, stateAfter any, secret []byte) (position int64) {
	c, descriptor := t.command, domain.GetDescriptor(event.Type())
	if descriptor.Prototype == nil {
		panic("the event type " + event.Type() + " has no descriptor")
	}
	stream.version++
	record := eventstore.Event{
		Shard: c.shard, Stream: stream.name, Version: stream.version,
		Actor: c.metadata.Actor, Trace: c.metadata.Trace, Secret: secret, Destination: t.destination,
	}
	t.destination = nil
	if err := record.Encode(event, stateAfter); err != nil {
		panic(err) // invalid text passed validation; the committer fails only this command
	}
	if key := c.entries.key; key != nil && descriptor.Key != domain.NoKey {
		if len(key.history) == 0 && c.packet != "" {
			t.committer.cache.writtenKeys.add(key.name)
		}
		record.Key = key.name
		key.history = append(key.history, event)
		key.secret = secret
		if c.fingerprint != nil {
			t.committer.appender.SaveFingerprint(eventstore.RequestFingerprint{Hash: *c.fingerprint, Shard: c.shard, Key: key.name, At: t.now})
		}
	}
	t.committer.appender.Append(&record)
	return record.Position
}
