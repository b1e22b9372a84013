package queries

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"strconv"
	"strings"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/projections"
)

var (
	errNoClaim = domain.ErrNotFound.WithDetailf("the user has no claim on this packet")
	errCursor  = domain.ErrInvalid.WithDetailf("cursor must be a next_cursor of the same list")

	packetFields = []string{projections.CountersField, projections.SentField}
)

// GetAccount returns user's account. The result may be shared and must not be modified.
func (r *Reader) GetAccount(ctx context.Context, user domain.UserID, token ConsistencyToken) (*domain.AccountState, error) {
	if err := user.Check("user_id"); err != nil {
		return nil, err
	}
	shard := user.Shard()
	if values, ok := r.lookUp(ctx, projections.Accounts, token, &lookup{shard: shard, key: projections.FormatAccountKey(user)}); ok {
		if state := new(domain.AccountState); json.Unmarshal([]byte(values[0]), state) == nil {
			return state, nil
		}
	}
	if cached, ok := r.accounts.get(user); ok && r.isReusable(cached.requestedAt, shard, token) {
		r.fromLocal.Inc()
		return cached.state, nil
	}
	stream, state, requestedAt := eventstore.FormatAccountStream(user), new(domain.AccountState), time.Now()
	found, err := r.load(ctx, &logRead{shard: shard, last: []string{stream}})
	if err == nil && found.LastByStream[stream] != nil {
		err = found.LastByStream[stream].DecodeState(state)
	}
	if err == nil && r.bypassRedis.Load() {
		byteCount := accountOverheadBytes + len(user)
		if last := found.LastByStream[stream]; last != nil {
			byteCount += 2 * len(last.StateAfter)
		}
		r.accounts.put(user, cachedAccount{state, requestedAt}, byteCount)
	}
	return state, err
}

// GetPacket returns a packet. The result is shared and must not be modified.
func (r *Reader) GetPacket(ctx context.Context, id domain.PacketID, token ConsistencyToken) (*domain.PacketState, error) {
	if err := id.Check("packet id"); err != nil {
		return nil, err
	}
	p, err := r.loadPacket(ctx, id, token)
	if err != nil {
		return nil, err
	}
	return p.state, nil
}

func (r *Reader) loadPacket(ctx context.Context, id domain.PacketID, token ConsistencyToken) (*cachedPacket, error) {
	cached := r.packets.get(id)
	if cached == nil {
		specReads := r.specReads[r.store.GetShardDatabase(id.Shard())]
		if err := specReads.acquire(ctx); err != nil {
			return nil, err
		}
		cached = r.packets.get(id) // a concurrent caller may have cached the spec
		if cached == nil {
			defer specReads.release()
		} else {
			specReads.release()
		}
	}
	fields := packetFields
	if cached != nil {
		fields = fields[:1] // the spec is immutable
	}
	if values, ok := r.lookUp(ctx, projections.Packets, token, &lookup{shard: id.Shard(), key: projections.FormatPacketKey(id), fields: fields, shared: true}); ok {
		if p, err := r.packets.decode(cached, values[len(values)-1], values[0]); err == nil {
			return p, nil
		}
	}
	if cached != nil && r.isReusable(cached.requestedAt, id.Shard(), token) {
		r.fromLocal.Inc()
		return cached, nil
	}
	p, _, err := r.loadPacketFromLog(ctx, id, cached)
	return p, err
}

// loadPacketFromLog reads a packet, and the events of keys on its shard. It reads the spec only if cached is
// nil.
func (r *Reader) loadPacketFromLog(ctx context.Context, id domain.PacketID, cached *cachedPacket, keys ...string) (*cachedPacket, *eventstore.Load, error) {
	stream, requestedAt := eventstore.FormatPacketStream(id), time.Now()
	read := &logRead{shard: id.Shard(), last: []string{stream}, keys: keys}
	if cached == nil {
		read.first = read.last
	}
	found, err := r.load(ctx, read)
	if err != nil {
		return nil, nil, err
	}
	last := found.LastByStream[stream]
	if last == nil {
		return nil, nil, domain.ErrNotFound
	}
	p := &cachedPacket{state: new(domain.PacketState), countersJSON: string(last.StateAfter), requestedAt: requestedAt}
	if cached == nil {
		*p.state, err = eventstore.DecodePacketState(found.FirstByStream[stream], last)
		p.specBytes = p.state.Sent.EstimateBytes()
	} else {
		p.state.Sent, p.specBytes = cached.state.Sent, cached.specBytes
		err = last.DecodeState(&p.state.Counters)
	}
	if err != nil {
		return nil, nil, err
	}
	r.packets.put(p)
	return p, found, nil
}

// GetClaim returns user's claim on a packet.
func (r *Reader) GetClaim(ctx context.Context, id domain.PacketID, user domain.UserID, token ConsistencyToken) (domain.Claim, error) {
	if err := cmp.Or(id.Check("packet id"), user.Check("user_id")); err != nil {
		return domain.Claim{}, err
	}
	claims, err := r.loadClaims(ctx, id, []string{string(user)}, token)
	if err != nil {
		return domain.Claim{}, err
	}
	return claims[0], nil
}

func (r *Reader) loadClaims(ctx context.Context, id domain.PacketID, users []string, token ConsistencyToken) ([]domain.Claim, error) {
	claims := make([]domain.Claim, len(users))
	values, ok := r.lookUp(ctx, projections.Packets, token, &lookup{shard: id.Shard(), key: projections.FormatClaimsKey(id), fields: users})
	for i := 0; ok && i < len(values); i++ {
		claims[i], ok = projections.DecodeClaim(id, domain.UserID(users[i]), values[i])
	}
	if ok {
		return claims, nil
	}
	keys := make([]string, len(users))
	for i, user := range users {
		keys[i] = eventstore.FormatClaimKey(id, domain.UserID(user))
	}
	found, err := r.load(ctx, &logRead{shard: id.Shard(), keys: keys})
	if err != nil {
		return nil, err
	}
	for i, key := range keys {
		history, err := eventstore.DecodeHistory(found.EventsByKey[key])
		if err != nil {
			return nil, err
		}
		if claims[i], ok = history.Claim(); !ok {
			return nil, errNoClaim
		}
	}
	return claims, nil
}

// ListClaims returns a page of a packet's claims in the order they were made, and the cursor of the
// next page if there is one. A cursor is the last claim's draw and its version in the stream.
func (r *Reader) ListClaims(ctx context.Context, packet *domain.PacketState, cursor string, limit int, token ConsistencyToken) (claims []domain.Claim, next string, err error) {
	draw, version, ok := parsePair(cmp.Or(cursor, "0.0"))
	if !ok {
		return nil, "", errCursor
	}
	// Limiting count to the remaining claims keeps the last page from scanning the rest of the stream.
	count := int(min(int64(limit), packet.Counters.Draws-draw))
	if count <= 0 {
		return nil, "", nil
	}
	users, version, err := r.listClaimers(ctx, packet.Sent.Packet, draw, version, count, token)
	if err != nil {
		return nil, "", err
	}
	if claims, err = r.loadClaims(ctx, packet.Sent.Packet, users, token); err != nil {
		return nil, "", err
	}
	if last := claims[len(claims)-1].Draw; last < packet.Counters.Draws {
		next = FormatPair(last, version)
	}
	return claims, next, nil
}

// listClaimers returns the users of the count claims after draw, and the version of the last of them.
func (r *Reader) listClaimers(ctx context.Context, id domain.PacketID, draw, version int64, count int, token ConsistencyToken) (users []string, last int64, err error) {
	draws := make([]string, count)
	for i := range draws {
		draws[i] = strconv.FormatInt(draw+1+int64(i), 10)
	}
	if values, ok := r.lookUp(ctx, projections.Packets, token, &lookup{shard: id.Shard(), key: projections.FormatDrawsKey(id), fields: draws}); ok {
		var at string
		for i := range values {
			at, values[i], _ = strings.Cut(values[i], " ")
		}
		if last, err = strconv.ParseInt(at, 10, 64); err == nil {
			return values, last, nil
		}
	}
	events, err := r.readLogPage(ctx, eventstore.StreamPageQuery{
		Shard: id.Shard(), Stream: eventstore.FormatPacketStream(id), Types: []string{domain.ShareClaimed{}.Type()}, From: version, Limit: count,
	})
	if err != nil {
		return nil, 0, err
	}
	if len(events) == 0 {
		return nil, 0, errCursor
	}
	for _, e := range events {
		users = append(users, strings.TrimPrefix(e.Key, eventstore.FormatClaimKey(id, "")))
	}
	return users, events[len(events)-1].Version, nil
}
