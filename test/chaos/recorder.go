package chaos

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
)

// The kinds of operation.
const (
	opDeposit  = "deposit"
	opSend     = "send"
	opClaim    = "claim"
	opCancel   = "cancel"
	opFreeze   = "freeze"
	opUnfreeze = "unfreeze"
	opRedeem   = "redeem"
	opWithdraw = "withdraw"
	opReuse    = "reuse" // a used key with another request

	opReadAccount = "read account"
	opReadPacket  = "read packet"
	opReadClaim   = "read claim"
)

// A request is a client's request, which is retried on any node until it gets a definite response.
type request struct {
	kind string
	// subject names the command's effect, which may happen once. It is empty for a read.
	subject       string
	user          domain.UserID
	packet        domain.PacketID
	amount        int64
	isCouponClaim bool // the claimed packet has coupons
	// expectedRejection is the error code that the client causes with a wrong group or passphrase.
	expectedRejection *domain.Error

	method, path string
	body         any
	key, trace   string
	readToken    queries.ConsistencyToken // the Consistency-Token of a read
}

// An op is a request with its response.
type op struct {
	request
	response
	calledAt, returnedAt time.Time
	// outcomeUnknown means that some attempt had an unknown outcome, and may take effect at any later time.
	outcomeUnknown bool
	// repeatsLost is set by the checker if the request's event releases the reservation of a lost withdrawal.
	repeatsLost bool
}

type response struct {
	status     int
	code       string
	isReplayed bool
	token      queries.ConsistencyToken
	result     responseBody
}

// A responseBody has the fields of all responses that the checks use.
type responseBody struct {
	ID             string          `json:"id"`
	Packet         domain.PacketID `json:"packet_id"`
	User           domain.UserID   `json:"user_id"`
	Status         string          `json:"status"`
	Amount         int64           `json:"amount"`
	Draw           int64           `json:"draw"`
	Available      int64           `json:"available"`
	Pending        int64           `json:"pending"`
	Coupons        int64           `json:"coupons"`
	Reserved       int64           `json:"reserved"`
	ClaimedCount   int64           `json:"claimed_count"`
	ClaimedAmount  int64           `json:"claimed_amount"`
	PaidCount      int64           `json:"paid_count"`
	RefundedAmount int64           `json:"refunded_amount"`
	Reference      string          `json:"reference"`
	Items          []responseBody  `json:"items"`
	Results        []struct {
		Status int          `json:"status"`
		Claim  responseBody `json:"claim"`
		Error  problem      `json:"error"`
	} `json:"results"`
}

type problem struct {
	Code string `json:"code"`
}

func (r *response) isSuccess() bool { return r.status/100 == 2 }

// isDefinite is false for a response after which the client retries.
func (r *response) isDefinite() bool {
	return r.status != 0 && r.status < http.StatusInternalServerError
}

// changedNothing reports whether the response guarantees no effect: a rejection, or a 503 other than
// outcome_unknown.
func (r *response) changedNothing() bool {
	return r.status/100 == 4 || r.status == http.StatusServiceUnavailable && r.code != domain.ErrOutcomeUnknown.Code
}

// isStoredRejection reports a rejection that the ledger must store with the request's idempotency
// key, after which the command may never take effect.
func (o *op) isStoredRejection() bool {
	storedCodes := []string{domain.ErrInsufficientFunds.Code, domain.ErrAccountFrozen.Code, domain.ErrLimitExceeded.Code}
	return o.key != "" && o.key != autoKey && slices.Contains(storedCodes, o.code)
}

func (o *op) String() string {
	return fmt.Sprintf("%s by %s %s at %s: %d %s", o.kind, o.user, o.packet, o.calledAt.Format("15:04:05.000"), o.status, o.code)
}

// A recorder stores every request and response of the clients.
type recorder struct {
	nodes  []*process
	report *Report
	http   *http.Client

	requestCount, unknownOutcomeCount, unavailableCount atomic.Int64

	mu               sync.Mutex
	ops              []*op                // of the current epoch
	highestPositions [domain.Shards]int64 // the highest Consistency-Token position of each shard
	earlierOps       []*op                // of the epochs that lossy faults have ended
}

func newRecorder(nodes []*process, report *Report) *recorder {
	return &recorder{nodes: nodes, report: report, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * clientCount}}}
}

// executeRequest sends req and records the response. The op has no response only if ctx ends first.
func (r *recorder) executeRequest(ctx context.Context, req request) *op {
	o := &op{request: req, calledAt: time.Now()}
	r.retryUntilDefinite(ctx, o)
	r.recordOp(o)
	return o
}

// sendOnce sends req to node, with no retry, and records the outcome.
func (r *recorder) sendOnce(ctx context.Context, node *process, req request) *op {
	o := &op{request: req, calledAt: time.Now()}
	o.response = r.sendAttemptToNode(ctx, node, &req)
	o.outcomeUnknown = !o.isDefinite() && !o.changedNothing()
	r.recordOp(o)
	return o
}

// endEpoch returns the epoch's ops and starts the next epoch. No request may be in flight. An
// attempt with an unknown outcome can still be queued in a node, so it stays as an op with no response.
func (r *recorder) endEpoch() []*op {
	r.mu.Lock()
	defer r.mu.Unlock()
	ended := r.ops
	r.earlierOps = append(r.earlierOps, ended...)
	r.ops = nil
	clear(r.highestPositions[:])
	for _, o := range ended {
		if o.outcomeUnknown {
			r.ops = append(r.ops, &op{request: o.request, calledAt: o.calledAt, returnedAt: o.returnedAt, outcomeUnknown: true})
		}
	}
	return ended
}

// getAcknowledgedPositions returns the highest position of each shard that a response has named in this epoch.
func (r *recorder) getAcknowledgedPositions() [domain.Shards]int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.highestPositions
}

func (r *recorder) retryUntilDefinite(ctx context.Context, o *op) {
	for !o.isDefinite() && ctx.Err() == nil {
		if o.response = r.sendAttempt(ctx, &o.request); !o.isDefinite() {
			o.outcomeUnknown = o.outcomeUnknown || !o.changedNothing()
			sleepContext(ctx, 20*time.Millisecond+rand.N(100*time.Millisecond))
		}
	}
}

func (r *recorder) recordOp(o *op) {
	r.mu.Lock()
	defer r.mu.Unlock()
	o.returnedAt, r.ops = time.Now(), append(r.ops, o)
	for shard, position := range o.token {
		r.highestPositions[shard] = max(r.highestPositions[shard], position)
	}
}

// buildToken returns a token that requires a read to reflect every acknowledged command on the shard.
func (r *recorder) buildToken(shard int) queries.ConsistencyToken {
	r.mu.Lock()
	defer r.mu.Unlock()
	return queries.ConsistencyToken{shard: r.highestPositions[shard]}
}

func (r *recorder) countNewClaimsSince(since time.Time) (claimCount int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := len(r.ops) - 1; i >= 0 && r.ops[i].returnedAt.After(since); i-- {
		if o := r.ops[i]; o.kind == opClaim && o.status == http.StatusCreated && o.calledAt.After(since) {
			claimCount++
		}
	}
	return claimCount
}

// sendAttempt makes one HTTP request. Most attempts time out early, so a paused node may execute the request
// long after another node has responded to the retry.
func (r *recorder) sendAttempt(ctx context.Context, req *request) response {
	node := r.nodes[rand.N(len(r.nodes))]
	for i := 0; i < 8 && (node.urls.Load() == nil || time.Now().UnixNano() < node.avoidUntil.Load()); i++ {
		node = r.nodes[rand.N(len(r.nodes))]
	}
	ctx, cancel := context.WithTimeout(ctx, []time.Duration{time.Second, time.Second, 2 * time.Second, 10 * time.Second}[rand.N(4)])
	defer cancel()
	return r.sendAttemptToNode(ctx, node, req)
}

func (r *recorder) sendAttemptToNode(ctx context.Context, node *process, req *request) response {
	nodeURLs := node.urls.Load()
	if nodeURLs == nil {
		return response{status: http.StatusServiceUnavailable}
	}
	r.requestCount.Add(1)
	reply, err := r.roundTrip(ctx, nodeURLs.api, node.apiKey, req)
	switch {
	case err != nil:
		node.avoidUntil.Store(time.Now().Add(time.Second).UnixNano())
	case reply.status == http.StatusServiceUnavailable:
		r.unavailableCount.Add(1)
	case !reply.isDefinite():
		r.report.recordViolation(checkNodes, "%s %s: %s returned status %d", req.method, req.path, node.name, reply.status)
	}
	if !reply.isDefinite() && !reply.changedNothing() {
		r.unknownOutcomeCount.Add(1)
	}
	return reply
}

func (r *recorder) roundTrip(ctx context.Context, baseURL, apiKey string, req *request) (reply response, err error) {
	var body bytes.Buffer
	if req.body != nil {
		if err := json.MarshalWrite(&body, req.body); err != nil {
			return reply, err
		}
	}
	// Hiding the body's type keeps net/http from making an unrecorded retry of a request with an idempotency
	// key.
	httpRequest, err := http.NewRequestWithContext(ctx, cmp.Or(req.method, http.MethodGet), baseURL+req.path, io.NopCloser(&body))
	if err != nil {
		return reply, err
	}
	httpRequest.ContentLength = int64(body.Len())
	httpRequest.Header.Set("Authorization", "Bearer "+apiKey)
	for name, value := range map[string]string{"Idempotency-Key": req.key, "Consistency-Token": req.readToken.String()} {
		if value != "" {
			httpRequest.Header.Set(name, value)
		}
	}
	if req.trace != "" {
		httpRequest.Header.Set("Traceparent", "00-"+req.trace+"-0000000000000001-00")
	}
	response, err := r.http.Do(httpRequest)
	if err != nil {
		return reply, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return reply, err
	}
	reply.status, reply.isReplayed = response.StatusCode, response.Header.Get("Idempotent-Replayed") == "true"
	var rejection problem
	var target any = &rejection
	if reply.isSuccess() {
		target = &reply.result
	}
	reply.token, err = queries.ParseConsistencyToken(response.Header.Get("Consistency-Token"))
	if err = errors.Join(err, json.Unmarshal(text, target)); err != nil {
		r.report.recordViolation(checkNodes, "%s %s: cannot decode the response %.200q: %v", req.method, req.path, text, err)
	}
	reply.code = rejection.Code
	return reply, nil
}
