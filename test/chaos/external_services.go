package chaos

import (
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"
	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/hongbao-ledger/hongbao/devtools/sandbox"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// externalServices mocks the app and the coupon issuer. Each decides deterministically per claim, and drops
// some responses after the request has taken effect.
type externalServices struct {
	url, secret string
	seed        uint64
	verifier    *standard.Webhook
	report      *Report

	mu          sync.Mutex
	callCounts  map[string]int      // by message id
	decisionIDs map[string][]string // the ids of requests for a decision, by message type and subject
}

func startExternalServices(ctx context.Context, seed uint64, report *Report) (s *externalServices, err error) {
	s = &externalServices{
		secret: sandbox.NewSecret(), seed: seed, report: report,
		callCounts: map[string]int{}, decisionIDs: map[string][]string{},
	}
	if s.verifier, err = standard.NewWebhook(s.secret); err != nil {
		return nil, err
	}
	server := httptest.NewServer(s)
	rollback.Push(ctx, "external services", func() error { server.Close(); return nil })
	s.url = server.URL
	return s, nil
}

func (s *externalServices) buildEnv(useWebhooks bool) []string {
	if !useWebhooks {
		return nil
	}
	return []string{
		"HONGBAO_WEBHOOK_URL=" + s.url, "HONGBAO_WEBHOOK_SECRET=" + s.secret,
		"HONGBAO_ISSUER_URL=" + s.url, "HONGBAO_ISSUER_SECRET=" + s.secret,
	}
}

// These are the message types that request a decision, and the type that revokes one.
const (
	messageIssue  = "coupon.issue"
	messageRevoke = "coupon.revoke"
	messageNotify = "payout.notify"
)

// hashToByte returns a pseudorandom byte that depends only on the seed and inputs.
func (s *externalServices) hashToByte(inputs ...any) byte {
	return sha256.Sum256(fmt.Appendln(nil, s.seed, inputs))[0]
}

func (s *externalServices) shouldReject(message string, id domain.PacketID, user domain.UserID) bool {
	return (message == messageIssue || message == messageNotify) && s.hashToByte(message, id, user) < 12
}

func formatMessageID(messageType string, eventID uuid.UUID) string {
	return "msg_" + strings.ReplaceAll(messageType, ".", "_") + "_" + eventID.String()
}

// checkMessageIDs checks that each request for a decision kept one id, apart from the ids of lost claims.
func (s *externalServices) checkMessageIDs(lostClaimIDs []uuid.UUID) {
	lost := map[string]bool{}
	for _, id := range lostClaimIDs {
		lost[formatMessageID(messageIssue, id)] = true
		lost[formatMessageID(messageNotify, id)] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for subject, ids := range s.decisionIDs {
		surviving := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return lost[id] })
		if len(surviving) > 1 {
			s.report.recordViolation(checkExternalServices, "%s was sent with several message ids: %v", subject, surviving)
		}
	}
}

func (s *externalServices) hasReceivedID(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.callCounts[id] > 0
}

func (s *externalServices) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // the node was killed
	}
	var m struct {
		ID   string       `json:"id"`
		Type string       `json:"type"`
		Data domain.Share `json:"data"`
	}
	if err := errors.Join(s.verifier.Verify(body, r.Header), json.Unmarshal(body, &m)); err != nil {
		s.report.recordViolation(checkExternalServices, "a message has an invalid signature or body: %v", err)
		return
	}
	subject := formatShareSubject(m.Type, m.Data.Packet, m.Data.User)
	s.mu.Lock()
	s.callCounts[m.ID]++
	callCount := s.callCounts[m.ID]
	if callCount == 1 && (m.Type == messageIssue || m.Type == messageNotify) {
		s.decisionIDs[subject] = append(s.decisionIDs[subject], m.ID)
	}
	s.mu.Unlock()
	switch randomByte := s.hashToByte(m.ID, callCount); {
	case randomByte < 4:
		<-r.Context().Done()
	case randomByte < 16:
		w.WriteHeader([]int{http.StatusInternalServerError, http.StatusNotFound, http.StatusUnprocessableEntity}[randomByte%3])
	case s.shouldReject(m.Type, m.Data.Packet, m.Data.User):
		w.WriteHeader(http.StatusUnprocessableEntity)
		_, _ = io.WriteString(w, `{"code": "rejected"}`)
	}
}
