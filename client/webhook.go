package client

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// ErrBadSignature means that the service did not sign the request within the last five minutes.
var ErrBadSignature = errors.New("hongbao: the webhook's signature is not valid")

const maxWebhookBytes = 1 << 20

// A Webhook is a message from the service. It can arrive more than once, always with the same ID.
type Webhook struct {
	ID        string    `json:"id"`
	Type      string    `json:"type"` // such as "payout.notify" or "packet.finished"
	Timestamp time.Time `json:"timestamp"`
	// Data has the fields that most types share. Raw is all of them, as JSON.
	Data WebhookData `json:"-"`
	Raw  []byte      `json:"-"`
}

// WebhookData is the payload of a webhook. Fields that its type does not have are zero.
type WebhookData struct {
	PacketID       string `json:"packet_id"`
	WithdrawalID   string `json:"withdrawal_id"`
	UserID         string `json:"user_id"`
	SenderID       string `json:"sender_id"`
	Currency       string `json:"currency"`
	Amount         int64  `json:"amount"`
	Reason         string `json:"reason"`
	LuckiestUserID string `json:"luckiest_user_id"`
}

// A Verifier checks that webhooks come from the service. It is safe for concurrent use.
type Verifier struct{ secrets []*standard.Webhook }

// NewVerifier takes the service's --webhook-secret or, during a rotation, the old and the new secret.
func NewVerifier(secrets ...string) (*Verifier, error) {
	if len(secrets) == 0 {
		return nil, errors.New("hongbao: a Verifier needs a secret")
	}
	v := &Verifier{}
	for _, secret := range secrets {
		signer, err := standard.NewWebhook(secret)
		if err != nil {
			return nil, errors.New("hongbao: a webhook secret is whsec_ and base64")
		}
		v.secrets = append(v.secrets, signer)
	}
	return v, nil
}

// Verify reads r's body and returns its message if it is signed.
func (v *Verifier) Verify(r *http.Request) (*Webhook, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxWebhookBytes)) // A longer body is truncated, so its signature is invalid.
	if err != nil {
		return nil, fmt.Errorf("hongbao: read the webhook: %w", err)
	}
	for _, secret := range v.secrets {
		if err = secret.Verify(body, r.Header); err == nil {
			return decodeWebhook(body)
		}
	}
	return nil, fmt.Errorf("%w: %w", ErrBadSignature, err)
}

func decodeWebhook(body []byte) (*Webhook, error) {
	var m struct {
		Webhook
		Text jsontext.Value `json:"data"`
	}
	err := json.Unmarshal(body, &m)
	m.Raw = m.Text
	if err == nil {
		err = json.Unmarshal(m.Raw, &m.Data)
	}
	if err != nil {
		return nil, fmt.Errorf("hongbao: decode the webhook: %w", err)
	}
	return &m.Webhook, nil
}

// Reject responds to "payout.notify" or "coupon.issue" with an explicit rejection, which reverses the claim. Any
// other response that is not a 2xx only makes the service retry.
func Reject(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusUnprocessableEntity)
	_, _ = io.WriteString(w, `{"code":"rejected"}`) // If the response is lost, the service retries.
}
