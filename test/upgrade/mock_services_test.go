package upgrade_test

import (
	"encoding/json/v2"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A transfer is a payment order that the HTTP channel has executed.
type transfer struct {
	Amount      float64 `json:"amount"`
	Destination string  `json:"destination"`
	HolderName  string  `json:"holder_name"`
}

type message struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	Data struct {
		transfer
		TransferNumber string `json:"transfer_no"`
		User           string `json:"user_id"`
		Sender         string `json:"sender_id"`
	} `json:"data"`
}

// The channel's behaviour for these destinations differs from an immediate payment.
const (
	closedDestination       = "6222000000009001" // the transfer fails
	lostResponseDestination = "6222000000009002" // during the outage, it is paid but every response is a 503
	lostRequestDestination  = "6222000000009003" // during the outage, the order does not arrive
)

// outageTargets gives, by user, the type of message that gets status 503 during the outage.
var outageTargets = map[string]string{
	"awaits-webhook":    "payout.notify",
	"awaits-rejection":  "payout.notify",
	"awaits-issuer":     "coupon.issue",
	"awaits-revocation": "coupon.revoke",
	"parked-message":    "packet.finished",
	"stuck-message":     "packet.finished",
}

// rejectedUsers are the winners whose payouts the app rejects.
var rejectedUsers = map[string]bool{"rejected": true, "awaits-rejection": true, "awaits-revocation": true}

// mockServices are the app's webhook, the issuer and the HTTP channel.
type mockServices struct {
	t   *testing.T
	url string

	mutex                sync.Mutex
	hasOutage            bool
	transfers            map[string]transfer // by transfer number
	failedMessages       map[string]string   // types by message id
	acknowledgedMessages map[string]bool     // by message id
}

func startMockServices(t *testing.T) *mockServices {
	s := &mockServices{t: t, transfers: map[string]transfer{}, failedMessages: map[string]string{}, acknowledgedMessages: map[string]bool{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *mockServices) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var m message
	if err := json.UnmarshalRead(r.Body, &m); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	handle := s.handleMessage
	if r.URL.Path == "/channel" {
		handle = s.handleTransfer
	}
	status, body := handle(m)
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body) // the node repeats a call whose response is lost
}

func (s *mockServices) handleMessage(m message) (status int, body object) {
	user := m.Data.User
	if user == "" {
		user = m.Data.Sender
	}
	if s.hasOutage && outageTargets[user] == m.Type {
		s.failedMessages[m.ID] = m.Type
		return http.StatusServiceUnavailable, nil
	}
	s.acknowledgedMessages[m.ID] = true
	if m.Type == "payout.notify" && rejectedUsers[user] {
		return http.StatusUnprocessableEntity, object{"code": "rejected"}
	}
	return http.StatusOK, nil
}

func (s *mockServices) handleTransfer(m message) (status int, body object) {
	number := m.Data.TransferNumber
	if m.Type == "transfer.create" {
		if s.hasOutage && m.Data.Destination == lostRequestDestination {
			return http.StatusServiceUnavailable, nil
		}
		assert.NotContains(s.t, s.transfers, number, "a transfer that the channel has executed was ordered again")
		s.transfers[number] = m.Data.transfer
	}
	executed, exists := s.transfers[number]
	switch {
	case !exists:
		return http.StatusOK, object{"transfer_no": number, "status": "not_found"}
	case s.hasOutage && executed.Destination == lostResponseDestination:
		return http.StatusServiceUnavailable, nil
	case executed.Destination == closedDestination:
		return http.StatusOK, object{"transfer_no": number, "status": "failed", "reason": "account closed"}
	}
	return http.StatusOK, object{"transfer_no": number, "status": "paid", "amount": executed.Amount, "reference": "ref-" + number}
}

func (s *mockServices) copyState() (transfers map[string]transfer, failedMessages map[string]string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return maps.Clone(s.transfers), maps.Clone(s.failedMessages)
}

func (s *mockServices) hasAcknowledged(messageID string) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.acknowledgedMessages[messageID]
}
