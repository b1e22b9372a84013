package testenv

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A Certificate is self-signed for 127.0.0.1, and is valid as a server or a client certificate.
type Certificate struct {
	CertFile, KeyFile string
	Pair              tls.Certificate
	// Pool contains only this certificate.
	Pool *x509.CertPool
}

// NewCertificate writes a new certificate to files that are removed when the test ends.
func NewCertificate(t testing.TB) Certificate {
	t.Helper()
	publicKey, privateKey, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = rand.Text()
	cert, err := x509.CreateCertificate(rand.Reader, template, template, publicKey, privateKey)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(privateKey)
	require.NoError(t, err)

	dir := t.TempDir()
	c := Certificate{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem"), Pool: x509.NewCertPool()}
	require.NoError(t, os.WriteFile(c.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	require.NoError(t, os.WriteFile(c.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	c.Pair, err = tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	require.NoError(t, err)
	c.Pool.AddCert(c.Pair.Leaf)
	return c
}
