package commands

import (
	"cmp"
	"context"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// ErrClaimingPaused rejects a new claim while pause_claiming is on. Metrics compare it by identity.
var ErrClaimingPaused = domain.ErrUnavailable.WithDetailf("claiming is paused by the operator")

// A ClaimRequest is a user's claim on a packet. ClaimShares ignores Winner, and reads the account itself.
type ClaimRequest struct {
	Packet domain.PacketID
	domain.ClaimParams
}

// A ClaimResult is the outcome of a ClaimRequest.
type ClaimResult = Result[domain.Claim]

type claimInput struct {
	domain.ClaimParams
	userErr error // rejects a new claim, but not the replay of an existing one
}

// ClaimShares assigns each user a share, or replays the user's existing claim. It returns one result for each
// request. Claims on one packet are decided in the order given.
func (s *Service) ClaimShares(ctx context.Context, metadata Metadata, requests ...ClaimRequest) []ClaimResult {
	return executeJobs(ctx, s, s.newClaimJobs(ctx, metadata, requests), decideClaim)
}

func (s *Service) newClaimJobs(ctx context.Context, metadata Metadata, requests []ClaimRequest) []job[claimInput] {
	jobs := make([]job[claimInput], len(requests))
	hasWinnerLimits := s.Rules().HasWinnerLimits()
	var unverified []*claimInput // claims whose account may be frozen or over a limit
	for i, r := range requests {
		jobs[i].command = command{
			metadata: metadata, shard: r.Packet.Shard(), packet: r.Packet, key: eventstore.FormatClaimKey(r.Packet, r.User),
			err: cmp.Or(r.Packet.Check("packet_id"), r.User.Check("user_id"), domain.CheckPassphrase(r.Passphrase)),
		}
		if jobs[i].err != nil {
			continue
		}
		r.Winner = nil
		jobs[i].input = claimInput{r.ClaimParams, s.accounts.checkUserIDs(ctx, "user_id", r.User)}
		if hasWinnerLimits || s.accounts.everFrozen.mayContain(r.User) {
			unverified = append(unverified, &jobs[i].input)
		}
	}
	if len(unverified) > 0 {
		s.loadWinners(ctx, unverified)
	}
	return jobs
}

// loadWinners sets Winner on each claim whose account can be read. The other claims proceed
// without it, so that an unavailable database does not stop claims on the other databases' packets.
func (s *Service) loadWinners(ctx context.Context, claims []*claimInput) {
	users := make([]domain.UserID, len(claims))
	for i, c := range claims {
		users[i] = c.User
	}
	for i, account := range s.accounts.readStates(ctx, users) {
		if account != nil {
			claims[i].Winner = &domain.Winner{Account: account}
		}
	}
}

// IsFrozen reports whether user's account is known to be frozen. It usually does no I/O for an
// account that was never frozen, and returns false if the account cannot be read.
func (s *Service) IsFrozen(ctx context.Context, user domain.UserID) bool {
	if !s.accounts.everFrozen.mayContain(user) {
		return false
	}
	account := s.accounts.readStates(ctx, []domain.UserID{user})[0]
	return account != nil && account.Frozen
}

// LoadFrozenAccounts reads which accounts have been frozen, skipping unavailable databases. The returned function
// polls for new freezes until its context ends. Without both, ClaimShares and IsFrozen detect only the freezes
// made through this Service.
func (s *Service) LoadFrozenAccounts(ctx context.Context) (watch func(context.Context)) {
	return s.accounts.loadFrozenAccounts(ctx)
}

func decideClaim(t *transaction, input *claimInput) (domain.Claim, error) {
	packet, err := t.packet()
	if err != nil {
		return domain.Claim{}, err
	}
	if claim, exists := t.history().Claim(); exists {
		t.markReplayed()
		return claim, nil
	}
	if t.rules.PauseClaiming {
		return domain.Claim{}, ErrClaimingPaused
	}
	if input.userErr != nil {
		return domain.Claim{}, input.userErr
	}
	if input.Winner != nil {
		input.Winner.Limits, input.Winner.Today = t.rules.GetLimits(packet.State().Sent.Currency), t.today()
	}
	claimed, err := packet.Claim(input.ClaimParams, t.now)
	if err != nil {
		return domain.Claim{}, err
	}
	t.record(claimed)
	claim, _ := t.history().Claim()
	return claim, nil
}
