// Package inflight bounds the memory of the request bodies and responses that a node holds.
//
// A request of up to ExemptBytes needs no reservation, so it takes no lock and no other request can
// starve it. A larger one reserves its size from the node's Budget or is rejected immediately.
package inflight

import (
	"sync"

	"github.com/hongbao-ledger/hongbao/domain"
)

const (
	// ExemptBytes is about what an open connection's own buffers cost. Every single claim is smaller.
	ExemptBytes = 8 << 10
	// MaxBytes is the budget of one node. Decoded copies make the heap use a small multiple of it.
	MaxBytes = 48 << 20
	// MaxUserBytes is the limit for all requests of one end user.
	MaxUserBytes = 4 << 20

	// Requests above largeBytes cannot use the last headroomBytes of the budget, and end users cannot
	// use another headroomBytes. So ordinary pages and API keys are the last to be rejected.
	largeBytes    = 64 << 10
	headroomBytes = MaxBytes / 4
)

var (
	errNodeLimit = domain.ErrOverloaded.WithDetailf("this node has too many large requests and responses in flight; nothing was changed")
	errUserLimit = domain.ErrRateLimited.WithDetailf("this user has more than %d bytes of requests and responses in flight", MaxUserBytes)
)

// A Budget counts reserved bytes. The zero value is ready, and is safe for concurrent use.
type Budget struct {
	mu          sync.Mutex
	usedBytes   int
	bytesByUser map[domain.UserID]int
}

// UsedBytes returns the sum of all reservations.
func (b *Budget) UsedBytes() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.usedBytes
}

// NewReservation returns an empty reservation for one request. user is empty for an API key.
func (b *Budget) NewReservation(user domain.UserID) Reservation {
	return Reservation{budget: b, user: user}
}

// A Reservation is one request's part of a Budget. It is not safe for concurrent use.
type Reservation struct {
	budget    *Budget
	user      domain.UserID
	byteCount int
}

// Grow raises the reservation to byteCount, or leaves it unchanged and returns the rejection.
func (r *Reservation) Grow(byteCount int) error {
	if r.covers(byteCount) {
		return nil
	}
	limit := MaxBytes
	if byteCount > largeBytes {
		limit -= headroomBytes
	}
	if r.user != "" {
		limit -= headroomBytes
	}
	b, added := r.budget, byteCount-r.byteCount
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case r.user != "" && b.bytesByUser[r.user]+added > MaxUserBytes:
		return errUserLimit
	case b.usedBytes+added > limit:
		return errNodeLimit
	}
	r.resize(byteCount)
	return nil
}

// ForceGrow is Grow past the limits, for the response of a command that has committed.
func (r *Reservation) ForceGrow(byteCount int) {
	if r.covers(byteCount) {
		return
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.resize(byteCount)
}

// IsEmpty reports whether no bytes are reserved.
func (r *Reservation) IsEmpty() bool { return r.byteCount == 0 }

// Release returns the reserved bytes to the budget.
func (r *Reservation) Release() {
	if r.IsEmpty() {
		return
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.resize(0)
}

func (r *Reservation) covers(byteCount int) bool { return byteCount <= max(r.byteCount, ExemptBytes) }

// resize requires the budget's lock.
func (r *Reservation) resize(byteCount int) {
	b, added := r.budget, byteCount-r.byteCount
	r.byteCount = byteCount
	b.usedBytes += added
	if b.bytesByUser == nil {
		b.bytesByUser = map[domain.UserID]int{}
	}
	b.bytesByUser[r.user] += added
	if b.bytesByUser[r.user] == 0 {
		delete(b.bytesByUser, r.user)
	}
}
