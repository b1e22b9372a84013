package projections

import (
	"encoding/json/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// Retention is how long a finished packet or an idle account stays in Redis.
const Retention = 24 * time.Hour

// A Model is one read model. Each event carries its resulting state, so a model only copies state and does
// not duplicate the domain rules.
type Model struct {
	Name    string
	project func(events []*eventstore.Event) ([]operation, error)
}

// An operation is one write of a model. The projector executes it, and the check compares it with Redis.
type operation struct {
	kind      operationKind
	key       string    // relative to the shard's prefix
	values    []any     // alternating fields and values, or the users of removeTickets
	expiresAt time.Time // zero leaves the key's TTL unchanged
}

type operationKind uint8

const (
	setString operationKind = iota // its only field is ""
	setFields
	setExpiry
	removeTickets
)

// The read models. Within a shard's prefix their keys are a letter, a colon and an id.
var (
	// Accounts has, for each user, the account's state (a:).
	Accounts = &Model{"accounts", projectAccounts}
	// Packets has, for each packet, hashes of its spec and counters (p:), its claims by user (c:) and its
	// claimers by draw (d:). Grab tickets (t:) share the prefix but are not part of the model.
	Packets = &Model{"packets", projectPackets}

	Models = []*Model{Accounts, Packets}
)

// FormatAccountKey returns the key of an account's state, relative to the shard's prefix.
func FormatAccountKey(user domain.UserID) string { return "a:" + string(user) }

// FormatPacketKey returns the key of the hash of a packet's spec and counters, relative to the shard's prefix.
func FormatPacketKey(id domain.PacketID) string { return "p:" + string(id) }

// FormatClaimsKey returns the key of the hash of a packet's claims by user, relative to the shard's prefix.
func FormatClaimsKey(id domain.PacketID) string { return "c:" + string(id) }

// FormatDrawsKey returns the key of the hash from draw to "version user", relative to the shard's prefix.
func FormatDrawsKey(id domain.PacketID) string { return "d:" + string(id) }

// FormatTicketsKey returns the key of the sorted set of a packet's grab tickets, relative to the shard's prefix.
func FormatTicketsKey(id domain.PacketID) string { return "t:" + string(id) }

// Fields of a packet's hash.
const (
	SentField     = "sent"
	CountersField = "stock"
)

func projectAccounts(events []*eventstore.Event) (operations []operation, _ error) {
	written := map[string]bool{}
	for _, e := range slices.Backward(events) {
		if user, ok := strings.CutPrefix(e.Stream, eventstore.AccountPrefix); ok && !written[user] {
			written[user] = true
			operations = append(operations, operation{setString, FormatAccountKey(domain.UserID(user)), []any{"", []byte(e.StateAfter)}, e.At.Add(Retention)})
		}
	}
	return operations, nil
}

// A storedClaim omits the packet and user, which its key and field identify. It is compact because a packet
// has up to a million claims.
type storedClaim struct {
	Currency domain.Currency    `json:"c"`
	Amount   int64              `json:"a"`
	Status   domain.ClaimStatus `json:"s"`
	Reason   string             `json:"r,omitzero"`
	Draw     int64              `json:"d"`
	Micros   int64              `json:"t"`
}

func encodeClaim(c domain.Claim) ([]byte, error) {
	return json.Marshal(&storedClaim{c.Currency, c.Amount, c.Status, c.Reason, c.Draw, c.ClaimedAt.UnixMicro()})
}

// DecodeClaim decodes a value of the FormatClaimsKey hash. It returns false if text is malformed.
func DecodeClaim(id domain.PacketID, user domain.UserID, text string) (domain.Claim, bool) {
	var s storedClaim
	err := json.Unmarshal([]byte(text), &s)
	return domain.Claim{
		Share:  domain.Share{Packet: id, User: user, Currency: s.Currency, Amount: s.Amount},
		Status: s.Status, Reason: s.Reason, Draw: s.Draw, ClaimedAt: time.UnixMicro(s.Micros).UTC(),
	}, err == nil
}

// packetChange accumulates the writes of one batch to one packet.
type packetChange struct {
	fields, claims, draws, claimers []any
	last                            *eventstore.Event
}

func projectPackets(events []*eventstore.Event) (operations []operation, _ error) {
	changes := map[domain.PacketID]*packetChange{}
	for _, e := range events {
		id, ok := strings.CutPrefix(e.Stream, eventstore.PacketPrefix)
		if !ok {
			continue
		}
		change := changes[domain.PacketID(id)]
		if change == nil {
			change = &packetChange{}
			changes[domain.PacketID(id)] = change
		}
		if err := change.add(e); err != nil {
			return nil, err
		}
	}
	for id, change := range changes {
		if len(change.claims) > 0 {
			operations = append(operations, operation{kind: setFields, key: FormatClaimsKey(id), values: change.claims})
		}
		if len(change.draws) > 0 {
			operations = append(operations,
				operation{kind: setFields, key: FormatDrawsKey(id), values: change.draws},
				operation{kind: removeTickets, key: FormatTicketsKey(id), values: change.claimers}) // atomic with the update of the counters
		}
		operations = append(operations, operation{kind: setFields, key: FormatPacketKey(id), values: append(change.fields, CountersField, []byte(change.last.StateAfter))})
		if change.last.Type == (domain.PacketFinished{}).Type() {
			for _, key := range []string{FormatPacketKey(id), FormatClaimsKey(id), FormatDrawsKey(id)} {
				operations = append(operations, operation{kind: setExpiry, key: key, expiresAt: change.last.At.Add(Retention)})
			}
		}
	}
	return operations, nil
}

func (c *packetChange) add(e *eventstore.Event) error {
	c.last = e
	switch e.Type {
	case domain.PacketSent{}.Type():
		c.fields = append(c.fields, SentField, []byte(e.Data))
	case domain.ShareClaimed{}.Type(), domain.ClaimPaid{}.Type(), domain.ClaimReversed{}.Type():
		payload, err := e.DecodePayload()
		if err != nil {
			return err
		}
		claim, _ := domain.DeriveClaim(payload)
		stored, err := encodeClaim(claim)
		if err != nil {
			return err
		}
		c.claims = append(c.claims, string(claim.User), stored)
		if claim.Status == domain.Pending {
			c.claimers = append(c.claimers, c.claims[len(c.claims)-2])
			// The version lets pagination that began in Redis continue in the log.
			c.draws = append(c.draws, claim.Draw, strconv.FormatInt(e.Version, 10)+" "+string(claim.User))
		}
	}
	return nil
}
