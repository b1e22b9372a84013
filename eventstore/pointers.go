package eventstore

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/hongbao-ledger/hongbao/domain"
)

// Pointers are the log's indexes. Each is a function of one segment, so any copy of the log can derive them again.
// A pointer only locates a segment: a read then selects the events by their full names.

// A pointerName identifies a stream, a business key or a list. It is 4 bytes of the hash of an owner, so that the
// pointers of one packet or account share index pages, and then 12 bytes of the hash of the full name.
type pointerName = pgtype.UUID

func hashText(parts ...string) Hash {
	var buffer [256]byte
	b := buffer[:0]
	for _, part := range parts {
		b = append(append(b, part...), 0)
	}
	return sha256.Sum256(b)
}

func hashName(owner, kind, name string) pointerName {
	hashed := pointerName{Valid: true}
	ownerHash, nameHash := hashText(owner), hashText(kind, name)
	copy(hashed.Bytes[:4], ownerHash[:])
	copy(hashed.Bytes[4:], nameHash[:])
	return hashed
}

// hashStream names the pointers whose ordinal is the stream's first version in a segment.
func hashStream(stream string) pointerName {
	_, owner, _ := strings.Cut(stream, "/")
	return hashName(owner, "stream", stream)
}

// hashKey names the pointers whose ordinal is hashKeyType of the key's events.
func hashKey(key string) pointerName {
	kind, owner, _ := strings.Cut(key, "/")
	switch packet, user, _ := strings.Cut(owner, "/"); kind {
	case "claim":
		owner = packet
	case "payout":
		owner = user
	}
	return hashName(owner, "key", key)
}

// hashKeyType includes the key, so that a duplicate is detected by 160 bits that a caller cannot make collide.
func hashKeyType(key, eventType string) int64 {
	sum := hashText(key, eventType)
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// A listKind is a kind of ordered list, in which each listed event has one pointer.
type listKind string

// The lists, with their owner and their ordinal.
const (
	withdrawalIDList     listKind = "withdrawal_id"     // by withdrawal id; 0
	shardWithdrawalList  listKind = "shard_withdrawals" // by shard; time
	userWithdrawalList   listKind = "user_withdrawals"  // by account stream; version
	paidWithdrawalList   listKind = "paid"              // by batch id; time
	failedWithdrawalList listKind = "failed"            // by batch id; time
	destinationOwnerList listKind = "destinations"      // no owner; time
	freezeList           listKind = "freezes"           // by shard; position
	rulesList            listKind = "rules"             // by operator stream; version
	groupPacketList      listKind = "group_packets"     // by group id; the packet's creation time
)

func (kind listKind) hashOwner(owner string) pointerName { return hashName(owner, string(kind), owner) }

func (kind listKind) hashShard(shard int) pointerName { return kind.hashOwner(strconv.Itoa(shard)) }

// currencyOffset is where the hash of the currency starts in the name of a history list.
const currencyOffset = 12

// hashHistory names an account's entries of one category and currency, whose ordinal is their time. The currency
// comes last, so that the lists of all currencies are one range of names.
func hashHistory(stream, category string, currency domain.Currency) pointerName {
	hashed := hashName(strings.TrimPrefix(stream, AccountPrefix), category, stream)
	currencyHash := hashText(string(currency))
	copy(hashed.Bytes[currencyOffset:], currencyHash[:])
	return hashed
}

// computeTimeOrdinal orders the events of all shards by time. It is unique, because time increases within a shard.
func computeTimeOrdinal(at time.Time, shard int) int64 {
	const maxMicros = 1 << 56 // the year 4253; a query's bound can be any time
	return min(max(at.UnixMicro(), -maxMicros), maxMicros)*domain.Shards + int64(shard)
}

// intermediateSteps credit no spendable money. They need no pointer if a later event of their key is in the same segment.
var intermediateSteps = []string{domain.QuotaReserved{}.Type(), domain.ShareDeducted{}.Type(), domain.CouponIssued{}.Type()}

// pointerRows are the columns of rows of event_pointers.
type pointerRows struct {
	names               []pointerName
	ordinals, locations []int64
}

func (rows *pointerRows) add(name pointerName, ordinal int64) {
	rows.names = append(rows.names, name)
	rows.ordinals = append(rows.ordinals, ordinal)
}

// addSegment adds the pointers of segment, whose events are given.
func (rows *pointerRows) addSegment(segment *Segment, events []*Event) {
	for i, e := range events {
		isInStream, isRepeated := false, false
		for _, earlier := range events[:i] {
			isInStream = isInStream || earlier.Stream == e.Stream
			isRepeated = isRepeated || earlier.Version >= e.Version && earlier.Stream == e.Stream ||
				earlier.Key == e.Key && earlier.Type == e.Type && e.Key != ""
		}
		if !isInStream {
			rows.add(hashStream(e.Stream), e.Version)
		}
		if isRepeated { // the earlier event may have no pointer, so two equal ones make the primary key reject the segment
			rows.add(hashStream(e.Stream), e.Version)
			rows.add(hashStream(e.Stream), e.Version)
		}
		hasSameKey := func(later *Event) bool { return later.Key == e.Key }
		if e.Key != "" && (!slices.Contains(intermediateSteps, e.Type) || !slices.ContainsFunc(events[i+1:], hasSameKey)) {
			rows.add(hashKey(e.Key), hashKeyType(e.Key, e.Type))
		}
		rows.addListEntries(e)
	}
	for len(rows.locations) < len(rows.names) {
		rows.locations = append(rows.locations, segment.getLocation())
	}
}

// addListEntries adds e to its lists. A payload that cannot be decoded is in no list, and the audit reports it.
func (rows *pointerRows) addListEntries(e *Event) {
	timeOrdinal := computeTimeOrdinal(e.At, e.Shard)
	switch e.Type {
	case domain.PacketSent{}.Type():
		if sent, err := DecodePayloadAs[domain.PacketSent](e); err == nil && sent.Group != "" {
			rows.add(groupPacketList.hashOwner(sent.Group), computeTimeOrdinal(sent.CreatedAt, e.Shard))
		}
		return
	case domain.WithdrawalRequested{}.Type():
		if request, err := DecodePayloadAs[domain.WithdrawalRequested](e); err == nil {
			rows.add(withdrawalIDList.hashOwner(string(request.ID)), 0)
		}
		rows.add(shardWithdrawalList.hashShard(e.Shard), timeOrdinal)
		rows.add(userWithdrawalList.hashOwner(e.Stream), e.Version)
	case domain.WithdrawalPaid{}.Type():
		rows.add(paidWithdrawalList.hashOwner(string(e.decodeBatchID())), timeOrdinal)
	case domain.WithdrawalFailed{}.Type():
		rows.add(failedWithdrawalList.hashOwner(string(e.decodeBatchID())), timeOrdinal)
	case domain.Frozen{}.Type():
		rows.add(freezeList.hashShard(e.Shard), e.Position)
	}
	if e.isFirstDestination() {
		rows.add(destinationOwnerList.hashOwner(""), timeOrdinal)
	}
	if e.Actor == RulesActor {
		rows.add(rulesList.hashOwner(e.Stream), e.Version)
	}
	if category, currency, isEntry := e.getHistoryCategory(); isEntry {
		rows.add(hashHistory(e.Stream, category, currency), timeOrdinal)
	}
}

func (e *Event) isFirstDestination() bool {
	return e.Version == 1 && strings.HasPrefix(e.Stream, DestinationPrefix)
}

// decodeBatchID returns the payload's batch_id, or "".
func (e *Event) decodeBatchID() domain.BatchID {
	var payload struct {
		Batch domain.BatchID `json:"batch_id"`
	}
	_ = e.unmarshal(e.Data, &payload) // every schema has this field, so no upcast is needed
	return payload.Batch
}

// getHistoryCategory is domain.GetHistoryCategory. It decodes the payload only if the type has a category.
func (e *Event) getHistoryCategory() (category string, currency domain.Currency, isEntry bool) {
	if domain.GetDescriptor(e.Type).Category == domain.NoCategory {
		return "", "", false
	}
	payload, err := e.DecodePayload()
	if err != nil {
		return "", "", false
	}
	return domain.GetHistoryCategory(payload)
}
