package client_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/client"
)

func TestVerify_RejectsInvalidSignature(t *testing.T) {
	t.Parallel()
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"id":"1","type":"payout.notify","data":{}}`))
	r.Header = http.Header{"Webhook-Id": {"1"}, "Webhook-Timestamp": {fmt.Sprint(time.Now().Unix())}, "Webhook-Signature": {"v1,AAAA"}}
	_, err := must(client.NewVerifier("whsec_c2VjcmV0")).Verify(r)
	require.ErrorIs(t, err, client.ErrBadSignature)
	_, err = client.NewVerifier("")
	require.Error(t, err)
}
