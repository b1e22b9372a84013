package sandbox

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hongbao-ledger/hongbao/channels/bankfile"
	"github.com/hongbao-ledger/hongbao/internal/spreadsheet"
)

// NewSecret returns a secret for Start.
func NewSecret() string { return "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text())) }

// WriteStatement writes all transfers as CSV.
func (c *Channel) WriteStatement(w io.Writer) error {
	writer := spreadsheet.NewWriter(w, "transfer_no", "amount", "currency", "fee", "status", "reference", "reason")
	for _, t := range c.ListTransfers() {
		decimals := bankfile.GetMinorUnitDigits(t.Currency)
		if t.Status != statusPaid {
			t.Fee = 0
		}
		if err := writer.Write(spreadsheet.NewTextCell(t.Number), spreadsheet.NewDecimalCell(t.Amount, decimals), spreadsheet.NewTextCell(t.Currency), spreadsheet.NewDecimalCell(t.Fee, decimals),
			spreadsheet.NewTextCell(t.Status), spreadsheet.NewTextCell(t.Reference), spreadsheet.NewTextCell(t.Reason)); err != nil {
			return err
		}
	}
	return writer.Flush()
}

func (c *Channel) requireSecret(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+c.Secret)) != 1 {
			http.Error(w, "the secret is wrong", http.StatusUnauthorized)
			return
		}
		handle(w, r)
	}
}

func (c *Channel) serveMode(w http.ResponseWriter, r *http.Request) {
	mode := Mode(r.FormValue("mode"))
	if !slices.Contains(Modes, mode) {
		http.Error(w, fmt.Sprint("the mode must be one of ", Modes), http.StatusBadRequest)
		return
	}
	c.SetMode(r.FormValue("destination"), mode)
}

func (c *Channel) serveStatement(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	_ = c.WriteStatement(w) // it fails only if the caller has disconnected
}

// A Remote controls a sandbox in another process.
type Remote struct{ URL, Secret string }

// SetMode calls Channel.SetMode.
func (r Remote) SetMode(ctx context.Context, destination string, mode Mode) error {
	return r.post(ctx, "/mode?"+url.Values{"mode": {string(mode)}, "destination": {destination}}.Encode(), io.Discard)
}

// WriteStatement calls Channel.WriteStatement.
func (r Remote) WriteStatement(ctx context.Context, w io.Writer) error {
	return r.post(ctx, "/statement", w)
}

func (r Remote) post(ctx context.Context, path string, w io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.URL+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+r.Secret)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("the sandbox runs only while hongbao dev does: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		cause, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		return fmt.Errorf("the sandbox returned %d: %s", response.StatusCode, strings.TrimSpace(string(cause)))
	}
	_, err = io.Copy(w, response.Body)
	return err
}
