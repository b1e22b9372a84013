package loadgen

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"strconv"

	"golang.org/x/sync/errgroup"
)

// Packets are lucky packets that a run claims.
type Packets struct {
	IDs    []string
	target Target
	prefix string // of the run's user ids
}

// MeanShare is the mean of a share of the packets that SendPackets sends.
const MeanShare = 100

// SendPackets sends n packets of shares shares, each from a newly funded sender.
func (t Target) SendPackets(currency string, n int, shares int64) (*Packets, error) {
	return t.sendPackets(currency, n, shares, nil)
}

func (t Target) sendPackets(currency string, n int, shares int64, extraFields map[string]any) (*Packets, error) {
	p := &Packets{IDs: make([]string, n), target: t, prefix: "bench-" + rand.Text()[:6] + "-"}
	var group errgroup.Group
	group.SetLimit(64)
	for i := range n {
		group.Go(func() error {
			sender := fmt.Sprint(p.prefix, "sender-", i)
			if err := t.DepositFunds(sender, currency, shares*MeanShare); err != nil {
				return err
			}
			var sent struct {
				ID string `json:"id"`
			}
			request := map[string]any{"sender_id": sender, "kind": "lucky", "currency": currency, "amount": shares * MeanShare, "count": shares}
			maps.Copy(request, extraFields)
			err := t.Call("/v1/packets", request, &sent, "Idempotency-Key", rand.Text())
			p.IDs[i] = sent.ID
			return err
		})
	}
	return p, group.Wait()
}

// DepositFunds deposits amount.
func (t Target) DepositFunds(user, currency string, amount int64) error {
	return t.Call("/v1/accounts/"+user+"/deposits", map[string]any{"amount": amount, "currency": currency}, nil, "Idempotency-Key", rand.Text())
}

// AppendUser appends the id of the run's user number i. Like real ids, they arrive in no order.
func (p *Packets) AppendUser(b []byte, i int64) []byte {
	return strconv.AppendUint(append(b, p.prefix...), uint64(uint32(i)*2654435761), 10)
}

// AppendClaim makes r the claim of user number i on the packet id.
func (p *Packets) AppendClaim(r *Request, id string, i int64) {
	r.Path = append(append(append(r.Path, "/v1/packets/"...), id...), "/claims"...)
	r.Body = append(p.AppendUser(append(r.Body, `{"user_id":"`...), i), `"}`...)
}

// NewClaimWorkload is a different user claiming with each request, round-robin over the packets.
func (p *Packets) NewClaimWorkload() Workload {
	return Workload{CountSuccesses: NewStatusCounter(http.StatusCreated), BuildRequest: func(i int64, r *Request) {
		p.AppendClaim(r, p.IDs[i%int64(len(p.IDs))], i)
	}}
}

// ReadCounts returns how many shares of the packets are claimed and paid, as reads show them.
func (p *Packets) ReadCounts() (claimed, paid int64, err error) {
	for _, id := range p.IDs {
		var packet struct {
			Claimed int64 `json:"claimed_count"`
			Paid    int64 `json:"paid_count"`
		}
		if err := p.target.Call("/v1/packets/"+id, nil, &packet); err != nil {
			return 0, 0, err
		}
		claimed += packet.Claimed
		paid += packet.Paid
	}
	return claimed, paid, nil
}

// NewUnsentPackets returns ids that name no packet, for a server that needs none to exist.
func NewUnsentPackets(n int) *Packets {
	p := &Packets{prefix: "bench-" + rand.Text()[:6] + "-"}
	for i := range n {
		p.IDs = append(p.IDs, "RP_"+strconv.Itoa(14_000_000_000_000_000+i))
	}
	return p
}
