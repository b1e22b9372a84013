package chaos

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

const (
	clientCount = 16
	senderCount = 10
	// minWithdrawalAmount is more than the minimum fee.
	minWithdrawalAmount = 10
	autoKey             = "auto"
	passphrase          = "恭喜发财"
)

// A few users both send and claim, so that nodes contend for the same accounts. The limit is 64: see
// packetState.
var users = func() (users []domain.UserID) {
	for i := range 40 {
		users = append(users, domain.UserID(fmt.Sprint([]string{"user", "用户/"}[i%2], i)))
	}
	return users
}()

type object map[string]any

// actions are the operations that a client selects from, with their weights.
var actions = []struct {
	weight int
	do     func(*client)
}{
	{10, (*client).depositFunds},
	{12, (*client).sendPacket},
	{40, (*client).claimShare},
	{3, (*client).claimBatch},
	{3, (*client).redeemCoupon},
	{2, (*client).requestWithdrawal},
	{8, (*client).repeatRequest},
	{1, (*client).reuseKey},
	{1, (*client).cancelPacket},
	{1, (*client).freezeAndUnfreeze},
	{20, (*client).readState},
}

// A workload is the clients and their shared state.
type workload struct {
	*recorder
	bank           *bank
	cancelRequests context.CancelFunc
	isStopping     atomic.Bool
	done           chan struct{}

	packets          recentValues[*op] // acknowledged sends
	keyedCommands    recentValues[*op] // commands with a key that were acknowledged or got a stored rejection
	successfulClaims recentValues[*op] // acknowledged claims
	couponClaims     recentValues[*op] // acknowledged claims of coupons
}

// A recentValues keeps the last few values.
type recentValues[T any] struct {
	mu     sync.Mutex
	values []T
}

func (r *recentValues[T]) addValue(value T, maxCount int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.values = append(r.values[max(0, len(r.values)+1-maxCount):], value)
}

func (r *recentValues[T]) pickValue(random *rand.Rand) (value T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.values) > 0 {
		value = pickRandom(random, r.values)
	}
	return value
}

type client struct {
	*workload
	ctx    context.Context
	random *rand.Rand
}

// startClients starts the workload of a new epoch.
func (r *run) startClients(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	w := &workload{recorder: r.recorder, bank: r.bank, cancelRequests: cancel, done: make(chan struct{})}
	var weightedActions []func(*client)
	for _, a := range actions {
		weightedActions = append(weightedActions, slices.Repeat([]func(*client){a.do}, a.weight)...)
	}
	var running sync.WaitGroup
	for i := range uint64(clientCount) {
		c := &client{w, ctx, rand.New(rand.NewPCG(r.Seed, r.epochCount<<32+i+1))}
		running.Go(func() {
			for !w.isStopping.Load() && sleepContext(ctx, time.Duration(c.pickInRange(10, 90))*time.Millisecond) {
				pickRandom(c.random, weightedActions)(c)
			}
		})
	}
	go func() { running.Wait(); close(w.done) }()
	r.workload = w
	r.epochCount++
}

// abortClients stops the clients immediately. Their requests in flight are recorded with an unknown outcome.
func (w *workload) abortClients() {
	w.cancelRequests()
	<-w.done
}

func (c *client) pickInRange(minimum, maximum int64) int64 {
	return minimum + c.random.Int64N(maximum-minimum+1)
}
func (c *client) drawOneIn(n int) bool { return c.random.IntN(n) == 0 }

// pickSender picks from a few users, so that their balances are contended and often insufficient.
func (c *client) pickSender() domain.UserID { return pickRandom(c.random, users[:senderCount]) }

func formatAccountPath(user domain.UserID) string {
	return "/v1/accounts/" + url.PathEscape(string(user))
}
func formatPacketPath(id domain.PacketID) string { return "/v1/packets/" + string(id) }

func formatShareSubject(kind string, id domain.PacketID, user domain.UserID) string {
	return kind + " " + string(id) + " " + string(user)
}

// buildKeyedRequest gives a request a unique trace id, which identifies its events independently of its key.
func buildKeyedRequest(random *rand.Rand, kind string, user domain.UserID, amount int64, path string, body any) request {
	trace := fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())
	return request{
		kind: kind, subject: kind + " " + trace, user: user, amount: amount,
		method: http.MethodPost, path: path, body: body, key: trace, trace: trace,
	}
}

func buildDeposit(random *rand.Rand, user domain.UserID, amount int64) request {
	return buildKeyedRequest(random, opDeposit, user, amount, formatAccountPath(user)+"/deposits", object{"amount": amount})
}

// buildFreeze returns a request of kind opFreeze or opUnfreeze.
func buildFreeze(random *rand.Rand, kind string, user domain.UserID) request {
	return buildKeyedRequest(random, kind, user, 0, formatAccountPath(user)+"/"+kind, reasonBody)
}

func (c *client) executeKeyedRequest(req request) *op {
	o := c.executeRequest(c.ctx, req)
	if o.isSuccess() || o.isStoredRejection() {
		c.keyedCommands.addValue(o, 50)
	}
	return o
}

func (c *client) depositFunds() {
	c.executeKeyedRequest(buildDeposit(c.random, c.pickSender(), c.pickInRange(1, 1200)))
}

// A sendRequest is the body of a send.
type sendRequest struct {
	domain.PacketSpec
	Passphrase string `json:"passphrase,omitzero"`

	variant string
}

// packetVariants are the kinds of packet, repeated in proportion to their frequency.
var packetVariants = []string{"exclusive", "passphrase", "group", "scheduled", "coupon", "coupon", "equal", "equal", "lucky", "lucky"}

// sendPacket makes every kind of packet. All expire within seconds, so that every one ends within the run.
func (c *client) sendPacket() {
	s := &sendRequest{PacketSpec: domain.PacketSpec{Sender: c.pickSender(), Kind: domain.Lucky, Count: c.pickInRange(1, 10), TTLSeconds: c.pickInRange(1, 5)}}
	s.Amount = s.Count * c.pickInRange(1, 300)
	switch s.variant = pickRandom(c.random, packetVariants); s.variant {
	case "exclusive":
		first := c.random.IntN(len(users) - 20)
		s.Recipients = users[first : first+20]
	case "passphrase":
		s.Passphrase = passphrase
	case "group":
		s.Group = "family"
	case "scheduled":
		s.StartsAt = time.Now().Add(time.Duration(c.pickInRange(50, 500)) * time.Millisecond).Truncate(time.Millisecond)
	case "coupon":
		s.Prize, s.CouponTTLSeconds = domain.Coupon, c.pickInRange(1, 3)
	case "equal":
		s.Kind = domain.Equal
	}
	s.PacketSpec = s.WithDefaults()
	req := buildKeyedRequest(c.random, opSend, s.Sender, s.Amount, "/v1/packets", s)
	if c.drawOneIn(5) {
		req.key, s.Message = autoKey, req.trace
	}
	if o := c.executeKeyedRequest(req); o.isSuccess() {
		c.packets.addValue(o, 8)
	}
}

// buildClaimRequest returns a claim on a recent packet, occasionally by an ineligible user.
func (c *client) buildClaimRequest() (req request, found bool) {
	sent := c.packets.pickValue(c.random)
	if sent == nil {
		return req, false
	}
	s, id, user := sent.body.(*sendRequest), domain.PacketID(sent.result.ID), pickRandom(c.random, users)
	body := object{"user_id": user}
	req = request{
		kind: opClaim, subject: formatShareSubject(opClaim, id, user), user: user, packet: id, isCouponClaim: s.Prize == domain.Coupon,
		method: http.MethodPost, path: formatPacketPath(id) + "/claims", body: body,
	}
	isIneligible := c.drawOneIn(6)
	switch {
	case s.Recipients != nil && !slices.Contains(s.Recipients, user):
		req.expectedRejection = domain.ErrNotARecipient
	case s.Group != "" && isIneligible:
		body["group_id"], req.expectedRejection = "other group", domain.ErrNotARecipient
	case s.Group != "":
		body["group_id"] = s.Group
	case s.Passphrase != "" && isIneligible:
		body["passphrase"], req.expectedRejection = "wrong passphrase", domain.ErrWrongPassphrase
	case s.Passphrase != "":
		body["passphrase"] = s.Passphrase
	}
	return req, true
}

func (c *client) claimShare() {
	if req, found := c.buildClaimRequest(); found {
		c.recordSuccessfulClaim(c.executeRequest(c.ctx, req))
	}
}

func (c *client) recordSuccessfulClaim(o *op) {
	if o.isSuccess() {
		c.successfulClaims.addValue(o, 100)
	}
	if o.isSuccess() && o.isCouponClaim {
		c.couponClaims.addValue(o, 20)
	}
}

// redeemCoupon runs concurrently with a coupon's payout, its expiry, and redemptions under another reference.
func (c *client) redeemCoupon() {
	if win := c.couponClaims.pickValue(c.random); win != nil {
		c.executeRequest(c.ctx, request{
			kind: opRedeem, subject: formatShareSubject(opRedeem, win.packet, win.user), user: win.user, packet: win.packet, method: http.MethodPost,
			path: formatAccountPath(win.user) + "/coupons/" + string(win.packet) + "/redeem", body: object{"reference": fmt.Sprint("order ", c.pickInRange(1, 2))},
		})
	}
}

func (c *client) requestWithdrawal() {
	user, amount := pickRandom(c.random, users), c.pickInRange(minWithdrawalAmount, 1500)
	c.executeKeyedRequest(c.bank.buildWithdrawal(c.random, user, amount, pickRandom(c.random, destinationModes)))
}

// claimBatch makes one attempt. Items without a definite result are then retried individually.
func (c *client) claimBatch() {
	var ops []*op
	var items []object
	for range c.pickInRange(2, 6) {
		req, found := c.buildClaimRequest()
		if !found {
			return
		}
		item := object{"packet_id": req.packet}
		maps.Copy(item, req.body.(object))
		ops, items = append(ops, &op{request: req, calledAt: time.Now()}), append(items, item)
	}
	batch := c.sendAttempt(c.ctx, &request{method: http.MethodPost, path: "/v1/claims/batch", body: object{"claims": items}})
	for i, o := range ops {
		if o.response = batch; batch.isSuccess() {
			result := batch.result.Results[i]
			o.response = response{status: result.Status, code: result.Error.Code, token: batch.token, result: result.Claim}
		}
		o.outcomeUnknown = !o.isDefinite() && !o.changedNothing()
		c.retryUntilDefinite(c.ctx, o)
		c.recordOp(o)
		c.recordSuccessfulClaim(o)
	}
}

// repeatRequest resends a request that was acknowledged or rejected.
func (c *client) repeatRequest() {
	candidates := &c.keyedCommands
	if c.drawOneIn(3) {
		candidates = &c.successfulClaims
	}
	if o := candidates.pickValue(c.random); o != nil {
		c.executeRequest(c.ctx, o.request)
	}
}

func (c *client) reuseKey() {
	if o := c.keyedCommands.pickValue(c.random); o != nil && o.kind == opDeposit {
		req := buildKeyedRequest(c.random, opReuse, o.user, o.amount+1, o.path, object{"amount": o.amount + 1})
		req.key, req.subject = o.key, opDeposit+" "+req.trace
		c.executeRequest(c.ctx, req)
	}
}

var reasonBody = object{"reason": "chaos"}

func (c *client) cancelPacket() {
	if sent := c.packets.pickValue(c.random); sent != nil {
		id := domain.PacketID(sent.result.ID)
		c.executeRequest(c.ctx, request{
			kind: opCancel, subject: opCancel + " " + string(id), packet: id, method: http.MethodPost, path: formatPacketPath(id) + "/cancel", body: reasonBody,
		})
	}
}

func (c *client) freezeAndUnfreeze() {
	user := pickRandom(c.random, users)
	for _, kind := range []string{opFreeze, opUnfreeze} {
		c.executeKeyedRequest(buildFreeze(c.random, kind, user))
		sleepContext(c.ctx, 300*time.Millisecond)
	}
}

func (c *client) readState() {
	user, win := pickRandom(c.random, users), c.successfulClaims.pickValue(c.random)
	req := request{kind: opReadAccount, user: user, path: formatAccountPath(user), readToken: c.buildToken(user.Shard())}
	if win != nil && c.drawOneIn(2) {
		req = request{kind: opReadPacket, packet: win.packet, path: formatPacketPath(win.packet), readToken: c.buildToken(win.packet.Shard())}
		if c.drawOneIn(2) {
			req.kind, req.user, req.path = opReadClaim, win.user, req.path+"/claims/"+url.PathEscape(string(win.user))
		}
	}
	c.executeRequest(c.ctx, req)
}
