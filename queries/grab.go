package queries

import (
	"cmp"
	"context"
	_ "embed"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/projections"
)

//go:embed grab.lua
var grabSource string

var grabScript = redis.NewScript(grabSource)

// DefaultTicketTTL is how long a ticket is kept for a user who does not claim.
const DefaultTicketTTL = 5 * time.Second

// ticketHistoryTTL is how long after a packet's last ticket Redis stores the users that received one.
const ticketHistoryTTL = time.Hour

// A GrabResult indicates whether a user should claim. It is advisory: only a claim allocates a share.
type GrabResult string

// The results.
const (
	Go      GrabResult = "go"
	Wait    GrabResult = "wait"
	Claimed GrabResult = "claimed"
	SoldOut GrabResult = "sold_out"
	Expired GrabResult = "expired"
)

// These are the per-user status codes that grab.lua returns.
const (
	hasClaim   = 'c'
	hasTicket  = 'g'
	hasNothing = 'w'
)

// A grab is one user's part of a script call. Those with equal targets share the call.
type grab struct {
	target grabTarget
	user   domain.UserID

	countersJSON string // empty unless the read model was used
	status       byte   // 0 if Redis returned no status
}

type grabTarget struct {
	keyspace    *projections.Keyspace
	id          domain.PacketID
	minPosition int64 // 0 means that shares comes from the log; see grab.lua
	shares      int64
}

// A GrabRequest is one user's request for a ticket.
type GrabRequest struct {
	Packet domain.PacketID
	domain.ClaimParams
	Token ConsistencyToken
	// IsPaused is true while claiming is paused. The result is then never Go.
	IsPaused bool
	// IsFrozen is true if the user's account is known to be frozen. Such a user takes no ticket.
	IsFrozen bool
}

// Grab reports whether the user should claim now. If the read model lacks the packet, the counters come from
// the log, and the tickets still come from Redis. Without Redis no tickets are issued.
func (r *Reader) Grab(ctx context.Context, request GrabRequest) (GrabResult, error) {
	id := request.Packet
	err := cmp.Or(id.Check("packet id"), request.User.Check("user_id"))
	if err != nil {
		return "", err
	}
	// The spec is immutable, so only a node's first grab on a packet reads it.
	cached := r.packets.get(id)
	if cached == nil {
		cached, err = r.loadPacket(ctx, id, request.Token)
		if err != nil {
			return "", err
		}
	}
	sent, now := &cached.state.Sent, time.Now()
	if err := sent.CheckAccess(request.User, request.Groups, request.IsEndUser); err != nil {
		return "", err
	}

	// A ticket held by a user who cannot claim only delays the others. A grab does not check
	// a passphrase, so such a packet has no tickets.
	isOpen := !request.IsPaused && !now.Before(sent.StartsAt) && now.Before(sent.ExpiresAt)
	needsTicket := isOpen && sent.Passphrase == "" && !request.IsFrozen
	packet, userStatus := r.grabFromReadModel(ctx, &request, cached, needsTicket)
	if packet == nil {
		packet, userStatus, err = r.grabFromLog(ctx, &request, cached, needsTicket)
		if err != nil {
			return "", err
		}
	}
	if isOpen && !needsTicket && userStatus == hasNothing {
		userStatus = hasTicket
	}
	return decideGrabResult(packet, userStatus, now), nil
}

// grabFromReadModel returns a nil packet if Redis lacks it or is behind.
func (r *Reader) grabFromReadModel(ctx context.Context, request *GrabRequest, cached *cachedPacket, needsTicket bool) (*domain.PacketState, byte) {
	keyspace, minPosition := r.getReadableKeyspace(projections.Packets, request.Packet.Shard(), request.Token)
	if keyspace == nil {
		return nil, 0
	}
	g := &grab{target: grabTarget{keyspace: keyspace, id: request.Packet, minPosition: minPosition}, user: request.User}
	if needsTicket {
		g.target.shares = cached.state.Sent.Count
	}
	if r.grabs.Do(ctx, g) != nil || g.status == 0 {
		return nil, 0
	}
	p, err := r.packets.decode(cached, "", g.countersJSON)
	if err != nil {
		return nil, 0
	}
	r.fromRedis.Inc()
	return p.state, g.status
}

func (r *Reader) grabFromLog(ctx context.Context, request *GrabRequest, cached *cachedPacket, needsTicket bool) (*domain.PacketState, byte, error) {
	key := eventstore.FormatClaimKey(request.Packet, request.User)
	p, found, err := r.loadPacketFromLog(ctx, request.Packet, cached, key)
	switch {
	case err != nil:
		return nil, 0, err
	case len(found.EventsByKey[key]) > 0:
		return p.state, hasClaim, nil
	case !needsTicket || p.state.GetStatus(time.Now()) != domain.Open:
		return p.state, hasNothing, nil
	}
	if keyspace := r.waitForTicketKeyspace(ctx); keyspace != nil {
		g := &grab{target: grabTarget{keyspace: keyspace, id: request.Packet, shares: p.state.RemainingShareCount()}, user: request.User}
		if r.grabs.Do(ctx, g) == nil && g.status != 0 {
			return p.state, g.status, nil
		}
	}
	r.unticketedGrabs.Inc()
	return p.state, hasTicket, nil
}

// waitForTicketKeyspace returns the keyspace of the tickets, or nil if Redis is unavailable or bypassed. On
// a node that has just started, it waits for the first freshness check.
func (r *Reader) waitForTicketKeyspace(ctx context.Context) *projections.Keyspace {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	select {
	case <-r.firstCheckDone:
	case <-ctx.Done():
	}
	v := (*r.view.Load())[projections.Packets]
	if v == nil || r.bypassRedis.Load() {
		return nil
	}
	return v.Keyspace
}

func decideGrabResult(packet *domain.PacketState, userStatus byte, now time.Time) GrabResult {
	switch status := packet.GetStatus(now); {
	case userStatus == hasClaim:
		return Claimed
	case status == domain.SoldOut:
		return SoldOut
	case status != domain.Open:
		return Expired
	case userStatus == hasTicket:
		return Go
	}
	return Wait
}

// grabAll makes one script call for each packet, all in one round trip.
func (r *Reader) grabAll(grabs []*grab) error {
	ctx, cancel := context.WithTimeout(context.Background(), redisTimeout)
	defer cancel()
	index := map[grabTarget]int{}
	var groups [][]*grab
	for _, g := range grabs {
		i, ok := index[g.target]
		if !ok {
			i, index[g.target], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], g)
	}
	calls := make([]*redisx.Call, len(groups))
	for i, group := range groups {
		calls[i] = r.buildGrabCall(group)
	}
	start := time.Now()
	redisx.RunScripts(ctx, r.redis.Client, calls)
	r.grabSeconds.Observe(time.Since(start).Seconds())
	for i, group := range groups {
		reply, err := calls[i].Reply.StringSlice()
		r.recordRedisError(err)
		if len(reply) == 2 && len(reply[1]) == len(group) {
			for j, g := range group {
				g.countersJSON, g.status = reply[0], reply[1][j]
			}
		}
	}
	return nil
}

func (r *Reader) buildGrabCall(group []*grab) *redisx.Call {
	t := group[0].target
	ttlMillis := max(1, r.ticketTTL.Milliseconds())
	shard, args := t.id.Shard(), append(make([]any, 0, 4+len(group)), t.minPosition, t.shares, ttlMillis, ttlMillis+ticketHistoryTTL.Milliseconds())
	for _, g := range group {
		args = append(args, string(g.user))
	}
	prefix := t.keyspace.Prefixes[shard]
	return &redisx.Call{
		Script: grabScript, Args: args,
		Keys: []string{t.keyspace.FormatCursorKey(shard), prefix + projections.FormatPacketKey(t.id), prefix + projections.FormatClaimsKey(t.id), prefix + projections.FormatTicketsKey(t.id)},
	}
}
