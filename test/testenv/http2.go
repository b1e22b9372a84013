package testenv

import (
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/faultproxy"
)

// StartHTTP2Server serves handler over TLS until the test ends. Clients must trust roots. After a call to
// stallConnection, the next connection that sends data stays open and never receives a response.
func StartHTTP2Server(t testing.TB, handler http.Handler) (url string, roots *x509.CertPool, stallConnection func()) {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	proxy, url, err := faultproxy.StartURL(server.URL)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, proxy.Close()) })
	roots = x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return url, roots, func() { proxy.StallConnection([]byte{23, 3, 3}) } // the start of a TLS record
}
