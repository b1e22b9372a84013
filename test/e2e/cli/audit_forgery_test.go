package cli_test

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

type event = eventstore.Event

// A forger edits a copy of an event log, and then recomputes its hash chains.
type forger struct {
	t      *testing.T
	events []*event
}

func newForger(t *testing.T, log []*event) *forger {
	f := &forger{t: t}
	for _, e := range log {
		f.events = append(f.events, new(*e))
	}
	return f
}

// findEvent returns the first event of eventType whose payload contains the JSON string value.
func (f *forger) findEvent(eventType, value string) *event {
	i := slices.IndexFunc(f.events, func(e *event) bool { return e.Type == eventType && bytes.Contains(e.Data, []byte(`"`+value+`"`)) })
	require.GreaterOrEqual(f.t, i, 0, "no %s of %s", eventType, value)
	return f.events[i]
}

func (f *forger) decodeFields(object jsontext.Value) (fields map[string]jsontext.Value) {
	require.NoError(f.t, json.Unmarshal(object, &fields))
	return fields
}

// setFields sets payload fields, which are given as name, value, ...
func (f *forger) setFields(e *event, pairs ...any) *event {
	fields := f.decodeFields(e.Data)
	var err error
	for pair := range slices.Chunk(pairs, 2) {
		fields[pair[0].(string)], err = json.Marshal(pair[1])
		require.NoError(f.t, err)
	}
	e.Data, err = json.Marshal(fields)
	require.NoError(f.t, err)
	return e
}

// truncateStream removes an event and the rest of its stream, so that no later state reveals the removal.
func (f *forger) truncateStream(from *event) {
	f.events = slices.DeleteFunc(f.events, func(e *event) bool { return e.Stream == from.Stream && e.Version >= from.Version })
}

// truncateShard removes an event and the rest of its shard.
func (f *forger) truncateShard(from *event) {
	f.events = slices.DeleteFunc(f.events, func(e *event) bool { return e.Shard == from.Shard && e.Position >= from.Position })
}

// removeEvent removes one event, and returns the next.
func (f *forger) removeEvent(e *event) *event {
	i := slices.Index(f.events, e)
	f.events = slices.Delete(f.events, i, i+1)
	return f.events[min(i, len(f.events)-1)]
}

// insertCopy inserts a copy of e directly after another event.
func (f *forger) insertCopy(e, after *event) *event {
	added := new(*e)
	added.At = after.At.Add(time.Microsecond)
	f.events = slices.Insert(f.events, slices.Index(f.events, after)+1, added)
	return added
}

// replaceInStream replaces text in the payloads and states of a stream.
func (f *forger) replaceInStream(stream, old, replacement string) {
	for _, e := range f.events {
		if e.Stream == stream {
			e.Data, e.StateAfter = bytes.ReplaceAll(e.Data, []byte(old), []byte(replacement)), bytes.ReplaceAll(e.StateAfter, []byte(old), []byte(replacement))
		}
	}
}

func (f *forger) dropSecrets() {
	for _, e := range f.events {
		e.Secret = nil
	}
}

func (f *forger) recomputeChains() []*event {
	slices.SortStableFunc(f.events, func(a, b *event) int { return cmp.Compare(a.Shard, b.Shard) })
	heads, versions := map[int]eventstore.Cursor{}, map[string]int64{}
	for _, e := range f.events {
		versions[e.Stream]++
		if e.Version > 0 { // a negative version is a deliberate forgery
			e.Version = versions[e.Stream]
		}
		e.Position = heads[e.Shard].Position + 1
		e.Hash = e.ComputeHash(heads[e.Shard].Hash)
		heads[e.Shard] = e.Cursor()
	}
	return f.events
}

func verifyEvents(events []*event, options audit.Options) *audit.Report {
	v := audit.NewVerifier(options)
	for i, e := range events {
		if v.Add(e, int64(i+1)) != nil {
			break
		}
	}
	return v.Finish()
}

func getAmount(e *event) int64 {
	var share domain.Share
	_ = json.Unmarshal(e.Data, &share)
	return share.Amount
}

// listForgeries maps an expected error substring to a forgery, which returns the event that must be reported.
func listForgeries(s *fixture) map[string]func(*forger) *event {
	forgeries := listPacketForgeries(s)
	maps.Copy(forgeries, listSagaForgeries())
	maps.Copy(forgeries, listWithdrawalForgeries())
	return forgeries
}

func editFields(eventType, value string, pairs ...any) func(*forger) *event {
	return func(f *forger) *event { return f.setFields(f.findEvent(eventType, value), pairs...) }
}

func modifyEvent(eventType, value string, modify func(*event)) func(*forger) *event {
	return func(f *forger) *event {
		e := f.findEvent(eventType, value)
		modify(e)
		return e
	}
}

func duplicateEvent(eventType, value string) func(*forger) *event {
	return func(f *forger) *event {
		e := f.findEvent(eventType, value)
		return f.insertCopy(e, e)
	}
}

func removeEvent(eventType, value string) func(*forger) *event {
	return func(f *forger) *event { return f.removeEvent(f.findEvent(eventType, value)) }
}

func removeCause(effect, cause, value string) func(*forger) *event {
	return func(f *forger) *event {
		f.truncateStream(f.findEvent(cause, value))
		return f.findEvent(effect, value)
	}
}

func listPacketForgeries(s *fixture) map[string]func(*forger) *event {
	return map[string]func(*forger) *event{
		"position: version is -1":                 modifyEvent("coupon.issued", "ann", func(e *event) { e.Version = -1 }),
		"position: the event's time is not after": modifyEvent("coupon.issued", "ann", func(e *event) { e.At = e.At.Add(-time.Hour) }),
		"format: this build does not support":     modifyEvent("coupon.issued", "ann", func(e *event) { e.Type = "gift.given" }),
		"format: data":                            editFields("account.deposited", "carl", "amount", 19.9),
		"format: the amount -5 is out":            editFields("account.debited", "carl", "amount", -5),
		"format: only a packet's first event":     modifyEvent("coupon.issued", "ann", func(e *event) { e.Secret = []byte("x") }),
		"name: the event belongs on shard":        editFields("account.deposited", "carl", "user_id", "mallory"),
		"name: the event belongs on the stre":     modifyEvent("account.deposited", "carl", func(e *event) { e.Stream = "account/mallory" }),
		`name: "" is not the business key`:        modifyEvent("share.claimed", "ann", func(e *event) { e.Key = "" }),
		"state: after is":                         modifyEvent("payout.notified", "ann", func(e *event) { e.StateAfter = []byte(`{"wallets":[{"currency":"CNY","available":99999}]}`) }),

		"account: the idempotency key":          duplicateEvent("account.deposited", "carl"),
		"account: available is 9, but":          editFields("account.deposited", "carl", "available", 9),
		"account: the event debits 301 from av": editFields("account.debited", "carl", "amount", 301),
		"account: the account is frozen": func(f *forger) *event {
			e := f.findEvent("payout.refused", "icy")
			e.Type = "quota.reserved"
			return e
		},

		"transaction: expected packet.sent,": func(f *forger) *event { return duplicateEvent("account.debited", "carl")(f) },
		"transaction: expected account.refunded,": func(f *forger) *event {
			return f.insertCopy(f.findEvent("share.claimed", "dora"), f.findEvent("packet.closed", s.cancelled))
		},
		"transaction: the previous event did not":     editFields("packet.sent", "carl", "amount", 600),
		"transaction: the previous event released no": duplicateEvent("account.refunded", "carl"),
		"transaction: the previous event requires":    editFields("account.refunded", "carl", "amount", 201),
		"transaction: the shard ends without the packet.finished": func(f *forger) *event {
			f.truncateShard(f.findEvent("packet.finished", s.lucky))
			return f.findEvent("claim.paid", "bob")
		},

		`packet: 300 cannot be split into 7`: editFields("packet.sent", "carl", "count", 7),
		"packet: created_at or expires_at":   editFields("packet.sent", "carl", "ttl_seconds", 5),
		"packet: the packet was not open":    modifyEvent("share.claimed", "holder", func(e *event) { e.At = e.At.Add(48 * time.Hour) }),
		`packet: "dora" is not a recipient`: func(f *forger) *event {
			f.setFields(f.findEvent("packet.sent", "carl"), "recipients", []string{"x"})
			return f.findEvent("share.claimed", "dora")
		},
		"packet: refund is 300, but the unclaimed amount is 200": editFields("packet.closed", s.cancelled, "refund", 300),
		"packet: the packet was expired before":                  editFields("packet.closed", s.cancelled, "cause", "expired"),
		"packet: a reversed share goes to":                       editFields("claim.reversed", "icy", "to_sender", true),
		"packet: expected the status":                            editFields("packet.finished", s.lucky, "luckiest_user_id", "mallory"),
		"packet: the packet was never sent":                      duplicateEvent("packet.finished", s.lucky),
		"packet: the packet was cancelled":                       modifyEvent("share.refused", "dora", func(e *event) { e.Type = "share.deducted" }),
		"packet: only": func(f *forger) *event {
			return f.insertCopy(f.findEvent("packet.finished", s.lucky), f.findEvent("claim.paid", "ann"))
		},
		"packet: no share was left": func(f *forger) *event {
			last := f.findEvent("share.claimed", "bob")
			extra := f.setFields(f.insertCopy(last, last), "user_id", "mallory")
			extra.Key = strings.Replace(extra.Key, "bob", "mallory", 1)
			return extra
		},

		"draw: the share is 101, and draw 1 of this packet is 100": editFields("share.claimed", "dora", "amount", 101),
		"draw: draw is 9,":                       editFields("share.claimed", "ann", "draw", 9),
		"draw: the packet's seed does not":       modifyEvent("packet.sent", s.live, func(e *event) { e.Secret = make([]byte, 32) }),
		"draw: the packet's seed does not match": editFields("packet.finished", s.lucky, "seed", strings.Repeat("ab", 32)),
		"draw: the share is": func(f *forger) *event {
			e := f.findEvent("share.claimed", "ann")
			return f.setFields(e, "amount", getAmount(e)+1)
		},
		"draw: the share is 4999, and no seed": func(f *forger) *event {
			f.dropSecrets()
			return editFields("share.claimed", "claimer", "amount", 4999)(f)
		},
		"draw: the share ": func(f *forger) *event { // another seed is committed to and revealed
			f.dropSecrets()
			finished, _ := eventstore.DecodePayloadAs[domain.PacketFinished](f.findEvent("packet.finished", s.lucky))
			seed, first := domain.Seed{}, f.findEvent("share.claimed", "ann")
			for seed.Draw(1, 10_000, 3, 20_000) == getAmount(first) {
				seed[0]++
			}
			f.replaceInStream(first.Stream, finished.Seed, seed.Hex())
			f.setFields(f.findEvent("packet.sent", s.lucky), "seed_hash", seed.Hash())
			return first
		},
	}
}

func listSagaForgeries() map[string]func(*forger) *event {
	return map[string]func(*forger) *event{
		`saga: "ann" has a claim`: func(f *forger) *event {
			return f.insertCopy(f.findEvent("share.claimed", "ann"), f.findEvent("claim.paid", "ann"))
		},
		"saga: the event requires a preceding share.deducted": removeEvent("share.deducted", "ann"),
		"saga: the event requires a preceding coupon.issued": func(f *forger) *event {
			f.removeEvent(f.findEvent("coupon.issued", "ann"))
			return f.findEvent("payout.notified", "ann")
		},
		"saga: the event requires a preceding share.restored": removeEvent("share.restored", "rejected"),
		"saga: the event must not follow coupon.issued":       duplicateEvent("coupon.issued", "ann"),
		"saga: the event must not follow quota.released": func(f *forger) *event {
			return f.setFields(setEventType(f.insertCopy(f.findEvent("quota.released", "early"), f.findEvent("quota.released", "early")), "quota.reserved"), "day", 20270101)
		},
		"saga: the amount is 0":     editFields("coupon.revoked", "rejected", "amount", 0),
		"saga: draw or claimed_at":  editFields("claim.paid", "ann", "draw", 2),
		"saga: the sender or prize": editFields("payout.notified", "ann", "sender_id", "mallory"),
		"saga: step or reason":      editFields("payout.failure_noticed", "rejected", "reason", "other"),
		"saga: no step was rejected": func(f *forger) *event {
			f.removeEvent(f.findEvent("payout.refused", "icy"))
			return f.findEvent("payout.failure_noticed", "icy")
		},
		"saga: the coupon expires at": modifyEvent("coupon.redeemed", "spender", func(e *event) { e.At = e.At.Add(2 * time.Hour) }),
		"saga: the prize was cash": func(f *forger) *event {
			e := f.findEvent("payout.notified", "ann")
			return setEventType(f.insertCopy(e, e), "coupon.redeemed")
		},
		"saga: the amount is 900": func(f *forger) *event { // the winner's whole side, internally consistent
			f.replaceInStream("account/spender", ":500,", ":900,")
			f.replaceInStream("account/spender", ":500}", ":900}")
			return f.findEvent("quota.reserved", "spender")
		},
		"has no share.claimed":  removeCause("quota.reserved", "share.claimed", "holder"),
		"has no quota.reserved": removeCause("share.deducted", "quota.reserved", "deducter"),
		"has no share.deducted": removeCause("coupon.issued", "share.deducted", "holder"),
		"has no payout.notifie": removeCause("claim.paid", "payout.notified", "ann"),
		"has no coupon.revoked": removeCause("share.restored", "coupon.revoked", "rejected"),
		"has no payout.failure": removeCause("claim.reversed", "payout.failure_noticed", "dora"),
		"has no coupon.expired": removeCause("coupon.value_returned", "coupon.expired", "sleeper"),
	}
}

func listWithdrawalForgeries() map[string]func(*forger) *event {
	return map[string]func(*forger) *event{
		"withdrawal: at the event's fee_rate, 10000 is 9935 net, 45 for the platform and 20": editFields("withdrawal.requested", "payee", "channel_fee", 19, "platform_fee", 46),
		"withdrawal: the user, amounts or destination":                                       editFields("withdrawal.paid", "payee", "destination", "mallory's"),
		"was never requested on this shard, or has ended": func(f *forger) *event {
			return setEventType(duplicateEvent("withdrawal.paid", "payee")(f), "withdrawal.failed")
		},
		"withdrawal: the withdrawal is in the batch": duplicateEvent("withdrawal.batched", "payee"),
		"withdrawal: the withdrawal is in no batch": func(f *forger) *event {
			f.removeEvent(f.findEvent("withdrawal.batched", "payee"))
			return f.findEvent("withdrawal.submitted", "payee")
		},
		"is not a new withdrawal id": func(f *forger) *event {
			repeated := f.insertCopy(f.findEvent("withdrawal.requested", "payee"), f.findEvent("withdrawal.paid", "payee"))
			repeated.Key += "2"
			return repeated
		},
		"withdrawal: the user, amounts or destination differ": func(f *forger) *event { // the masks are equal
			request, batched := f.findEvent("withdrawal.requested", "payee"), f.findEvent("withdrawal.batched", "payee")
			id := fmt.Sprint("WD_", domain.NewSerial(request.Shard, request.At))
			request.Schema, request.Destination, batched.Schema, batched.Key = 1, nil, 1, "transfer/"+id
			f.setFields(request, "withdrawal_id", id, "destination", "6222 0001")
			return f.setFields(batched, "withdrawal_id", id, "destination", "7222 0001")
		},
		"but 2 is reserved for lost withdrawals": func(f *forger) *event {
			f.replaceInStream("account/payee", `"reserved":1`, `"reserved":2`)
			f.setFields(f.findEvent("withdrawal.lost", "payee"), "amount", 2)
			return f.findEvent("withdrawal.requested", "payee")
		},
		"differs from withdrawal.lost": func(f *forger) *event {
			f.replaceInStream("account/bounced", `"reserved":20000`, `"reserved":20001`)
			f.setFields(f.findEvent("withdrawal.lost", "bounced"), "amount", 20_001)
			return f.findEvent("withdrawal.requested", "bounced")
		},
		"repeats_lost must be set":                                editFields("withdrawal.requested", "payee", "repeats_lost", true),
		"already has a withdrawal.requested or a withdrawal.lost": duplicateEvent("withdrawal.lost", "swept"),
		"state: after is not the destination": func(f *forger) *event {
			saved := f.findEvent("destination.saved", "swept")
			saved.Schema, saved.StateAfter = 1, []byte(`{"destination":"7222 0001"}`)
			return f.setFields(saved, "destination", "6222 0001")
		},
		"withdrawal: requested_at is not":          editFields("withdrawal.requested", "payee", "requested_at", "2031-01-01T00:00:00Z"),
		"was opened for the provider":              editFields("withdrawal.batched", "payee", "provider", "another"),
		"event type with schema version 3":         modifyEvent("withdrawal.paid", "payee", func(e *event) { e.Schema = 3 }),
		"event type with schema version 2":         modifyEvent("coupon.issued", "ann", func(e *event) { e.Schema = 2 }),
		`name: "unfreeze/3:icy/k" is not the`:      modifyEvent("account.frozen", "icy", func(e *event) { e.Key = "unfreeze/3:icy/k" }),
		"withdrawal: no batch":                     editFields("withdrawal.batched", "payee", "channel", "file"),
		"withdrawal: the totals of":                editFields("batch.sealed", "CNY", "totals", domain.Totals{{Currency: "CNY", Count: 1}}),
		"is not sealed yet":                        duplicateEvent("batch.opened", "http"),
		"withdrawal: the sweep overlaps the sweep": duplicateEvent("sweep.started", "day"),
	}
}

func setEventType(e *event, eventType string) *event {
	e.Type = eventType
	return e
}

func TestVerifier_DetectsForgeriesWithValidChains(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	log := s.listEventsByShard()

	t.Run("the unmodified log has every event type and passes", func(t *testing.T) {
		for _, eventType := range domain.ListEventTypes() {
			require.True(t, slices.ContainsFunc(log, func(e *event) bool { return e.Type == eventType.Type() }), "add an audit rule for %s, and record it in newFixture", eventType.Type())
		}
		f := newForger(t, log)
		report := verifyEvents(f.recomputeChains(), audit.Options{NeedSecrets: true})
		require.NoError(t, report.Err())
		require.Equal(t, []int64{4, 13, 4, 10, 0}, []int64{report.Packets, report.Claims, report.InFlight, report.Draws, report.UnverifiedDraws})

		f.dropSecrets()
		report = verifyEvents(f.events, audit.Options{})
		require.NoError(t, report.Err())
		require.Equal(t, []int64{6, 4}, []int64{report.Draws, report.UnverifiedDraws})
		require.ErrorContains(t, verifyEvents(f.events, audit.Options{NeedSecrets: true}).Err(), "secret is missing")
	})

	for expected, forgery := range listForgeries(s) {
		t.Run(expected, func(t *testing.T) {
			f := newForger(t, log)
			expectedEvent := forgery(f)
			report := verifyEvents(f.recomputeChains(), audit.Options{})
			require.ErrorContains(t, report.Err(), expected)
			actual := report.Violations[0]
			require.Len(t, report.Violations, 1, "a valid event was also reported")
			require.Equal(t, []any{expectedEvent.Shard, expectedEvent.Position, int64(slices.Index(f.events, expectedEvent) + 1)}, []any{actual.Shard, actual.Position, actual.Line}, actual)
		})
	}

	t.Run("every checkpoint is checked in any order", func(t *testing.T) {
		e := newForger(t, log).findEvent("claim.paid", "ann")
		before := log[slices.IndexFunc(log, func(other *event) bool { return other.Shard == e.Shard && other.Position == e.Position-1 })]
		verifyWithHeads := func(heads ...audit.SignedHead) *audit.Report {
			options := audit.Options{Checkpoints: []*audit.Checkpoint{{}}}
			for _, head := range heads {
				signed := new(audit.Checkpoint)
				signed.Heads[e.Shard] = head
				options.Checkpoints = append(options.Checkpoints, signed)
			}
			return verifyEvents(log, options)
		}
		later, earlier := audit.SignedHead{Position: e.Position, Hash: e.Hash}, audit.SignedHead{Position: before.Position, Hash: before.Hash}
		require.NoError(t, verifyWithHeads(later, earlier, later).Err())
		require.ErrorContains(t, verifyWithHeads(later, earlier, audit.SignedHead{Position: before.Position}).Err(), fmt.Sprintf("position %d (", before.Position))
		require.ErrorContains(t, verifyWithHeads(audit.SignedHead{Position: 1 << 20}, earlier).Err(), "the shard was truncated")
	})

	// docs/finance/auditing.md states that only a checkpoint protects unverifiedFields.
	t.Run("a change to any field except unverifiedFields is detected", func(t *testing.T) {
		undetected := map[string]bool{}
		for i, e := range log {
			if slices.ContainsFunc(log[:i], func(earlier *event) bool { return earlier.Type == e.Type }) {
				continue
			}
			for name, value := range newForger(t, nil).decodeFields(e.Data) {
				var other any = "2031-01-01T00:00:00Z"
				var n int64
				if value.Kind() == '0' && json.Unmarshal(value, &n) == nil {
					other = n + 1
				}
				f := newForger(t, log)
				f.setFields(f.events[i], name, other)
				if verifyEvents(f.recomputeChains(), audit.Options{}).OK && !slices.Contains(unverifiedFields, name) {
					undetected[fmt.Sprint(e.Type, " ", name)] = true
				}
			}
		}
		require.Empty(t, slices.Sorted(maps.Keys(undetected)))
	})
}

// unverifiedFields do not affect balances, or only set limits that the amounts satisfy.
var unverifiedFields = []string{"reason", "reference", "message", "request_hash", "max_share", "action", "target", "rows", "matched", "file", "sha256"}
