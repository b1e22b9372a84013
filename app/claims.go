package app

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/ratelimit"
	"github.com/hongbao-ledger/hongbao/queries"
)

// MaxBatchSize is the maximum number of claims in a batch.
const MaxBatchSize = 1000

// A ClaimRequest is a user's claim on a packet.
type ClaimRequest struct {
	User       domain.UserID `json:"user_id"`
	Passphrase string        `json:"passphrase"`
	// Group, if set, is the group in which the user saw the packet. It must be the packet's group.
	Group string `json:"group_id"`
}

func (r *ClaimRequest) toParams(caller *auth.Caller) domain.ClaimParams {
	params := domain.ClaimParams{User: r.User, Passphrase: r.Passphrase, Groups: caller.Groups, IsEndUser: caller.Role == auth.EndUser}
	if r.Group != "" {
		params.Groups = []string{r.Group}
	}
	return params
}

// ClaimShare gives the user a share, or returns the user's existing claim as a replay.
func (s *Service) ClaimShare(ctx context.Context, call *Call, packet domain.PacketID, r ClaimRequest) (claim *domain.Claim, commit commands.CommitResult, err error) {
	// The command checks the packet's audience, so the packet is not read here.
	if err := s.admitCall(ctx, call, OpClaimShare, newMemberObject(r.User, r.Group)); err != nil {
		return nil, commit, err
	}
	if err := s.checkUserRateLimit(call, r.User); err != nil {
		return nil, commit, err
	}
	requests := []commands.ClaimRequest{{Packet: packet, ClaimParams: r.toParams(call.caller)}}
	result := &s.executeClaims(ctx, call, requests, []error{nil})[0]
	return &result.Value, result.CommitResult, result.Err
}

// A BatchItem is one claim of a batch.
type BatchItem struct {
	Packet domain.PacketID `json:"packet_id"`
	ClaimRequest
	// DecodeErr is set by the transport for a malformed item, which then fails alone.
	DecodeErr error `json:"-"`
}

// ClaimBatch executes items in order. It returns one result for each item, and a token that covers
// the successful ones. An error means that no item was executed.
func (s *Service) ClaimBatch(ctx context.Context, call *Call, items []BatchItem) ([]commands.ClaimResult, queries.ConsistencyToken, error) {
	if err := s.admitCall(ctx, call, OpClaimBatch, keysOnly); err != nil {
		return nil, nil, err
	}
	if len(items) == 0 || len(items) > MaxBatchSize {
		return nil, nil, domain.ErrInvalid.WithDetailf("claims must contain 1 to %d items", MaxBatchSize)
	}
	if err := call.Reservation.Grow(call.BodyBytes + len(items)*estimatedItemBytes); err != nil {
		return nil, nil, err
	}
	users := make([]string, len(items)) // the limiter skips an empty user
	for i := range items {
		if items[i].DecodeErr == nil {
			users[i] = string(items[i].User)
		}
	}
	requests, rejections := make([]commands.ClaimRequest, len(items)), make([]error, len(items))
	for i, decision := range s.deps.Limiter.AllowUsers(users) {
		requests[i] = commands.ClaimRequest{Packet: items[i].Packet, ClaimParams: items[i].toParams(call.caller)}
		rejections[i] = cmp.Or(items[i].DecodeErr, checkRateLimit(decision))
	}
	results, token := s.executeClaims(ctx, call, requests, rejections), queries.ConsistencyToken{}
	for i := range results {
		if result := &results[i]; result.Err == nil {
			token[result.Shard] = max(token[result.Shard], result.Position)
		}
	}
	return results, token, nil
}

// executeClaims returns one result for each request. If rejections[i] is set, requests[i] fails with it and is not
// executed. Both slices are overwritten.
func (s *Service) executeClaims(ctx context.Context, call *Call, requests []commands.ClaimRequest, rejections []error) []commands.ClaimResult {
	guesses := s.reserveGuesses(requests, rejections)
	start := time.Now()
	results := s.deps.Commands.ClaimShares(ctx, call.metadata(), s.admitClaims(ctx, requests, rejections)...)
	s.deps.LoadShedder.ObserveClaimDuration(time.Since(start))
	if len(results) < len(requests) {
		results = mergeRejections(results, rejections)
	}
	for i := range results {
		s.deps.LoadShedder.CountClaimOutcome(results[i].Replayed, results[i].Err)
	}
	for _, guess := range guesses {
		if !errors.Is(results[guess.requestIndex].Err, domain.ErrWrongPassphrase) {
			guess.Refund()
		}
	}
	return results
}

// mergeRejections returns one result for each element of rejections: its error or, if it is nil, the next of executed.
func mergeRejections(executed []commands.ClaimResult, rejections []error) []commands.ClaimResult {
	results := make([]commands.ClaimResult, len(rejections))
	for i, err := range rejections {
		results[i].Err = err
		if err == nil {
			results[i], executed = executed[0], executed[1:]
		}
	}
	return results
}

type passphraseGuess struct {
	ratelimit.Guess
	requestIndex int
}

// reserveGuesses takes a token for each passphrase before it is compared, so that concurrent guesses cannot exceed
// the limit, and adds the requests without a token to rejections. An empty passphrase never matches, and needs no token.
func (s *Service) reserveGuesses(requests []commands.ClaimRequest, rejections []error) (guesses []passphraseGuess) {
	for i := range requests {
		if r := &requests[i]; r.Passphrase != "" && rejections[i] == nil {
			guess := s.deps.Limiter.Guess(string(r.User), string(r.Packet))
			rejections[i] = checkRateLimit(guess.Decision)
			guesses = append(guesses, passphraseGuess{guess, i})
		}
	}
	return guesses
}

// admitClaims returns the requests that have no rejection, or adds all of them to rejections.
func (s *Service) admitClaims(ctx context.Context, requests []commands.ClaimRequest, rejections []error) []commands.ClaimRequest {
	pending := requests[:0]
	for i := range requests {
		if rejections[i] == nil {
			pending = append(pending, requests[i])
		}
	}
	if err := s.deps.LoadShedder.Admit(ctx, len(pending)); err != nil {
		for i := range rejections {
			rejections[i] = cmp.Or(rejections[i], err)
		}
		return nil
	}
	for i := range pending {
		s.deps.LoadShedder.CountAdmitted(pending[i].Packet.Shard())
	}
	return pending
}

// A GrabRequest is a user's check before a claim.
type GrabRequest struct {
	User  domain.UserID `json:"user_id"`
	Group string        `json:"group_id"`
}

// GrabPacket returns whether the user should claim now. It writes nothing to the log.
func (s *Service) GrabPacket(ctx context.Context, call *Call, packet PacketRequest, r GrabRequest) (result queries.GrabResult, err error) {
	target := newMemberObject(r.User, r.Group)
	target.hasPacket, target.packet = true, packet.Packet
	if err := s.admitCall(ctx, call, OpGrabPacket, target); err != nil {
		return result, err
	}
	token, err := queries.ParseConsistencyToken(packet.ConsistencyToken)
	if err != nil {
		return result, err
	}
	if err := s.checkUserRateLimit(call, r.User); err != nil {
		return result, err
	}
	claim := ClaimRequest{User: r.User, Group: r.Group}
	return s.deps.Reader.Grab(ctx, queries.GrabRequest{
		Packet: packet.Packet, ClaimParams: claim.toParams(call.caller), Token: token,
		IsPaused: s.deps.Commands.Rules().PauseClaiming, IsFrozen: s.deps.Commands.IsFrozen(ctx, r.User),
	})
}

// GetClaim returns user's claim on a packet.
func (s *Service) GetClaim(ctx context.Context, call *Call, r PacketRequest, user domain.UserID) (domain.Claim, error) {
	if err := s.admitCall(ctx, call, OpGetClaim, newUserObject(user)); err != nil {
		return domain.Claim{}, err
	}
	token, err := queries.ParseConsistencyToken(r.ConsistencyToken)
	if err != nil {
		return domain.Claim{}, err
	}
	return s.deps.Reader.GetClaim(ctx, r.Packet, user, token)
}

// ListClaims returns a page of a packet's claims.
func (s *Service) ListClaims(ctx context.Context, call *Call, r PacketRequest, page PageRequest) (claims Page[domain.Claim], err error) {
	if err := s.admitCall(ctx, call, OpListClaims, newPacketObject(r.Packet)); err != nil {
		return claims, err
	}
	token, tokenErr := queries.ParseConsistencyToken(r.ConsistencyToken)
	limit, limitErr := call.reservePage(page)
	if err := cmp.Or(tokenErr, limitErr); err != nil {
		return claims, err
	}
	packet, err := s.deps.Reader.GetPacket(ctx, r.Packet, token)
	if err != nil {
		return claims, err
	}
	return newPage(s.deps.Reader.ListClaims(ctx, packet, page.Cursor, limit, token))
}
