// Package tlsfiles builds TLS configurations from PEM files. A certificate that is renewed at the same path is
// reloaded without a restart. If it is partially written or missing, the last valid one stays in use.
package tlsfiles

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"
)

// LoadServerConfig returns the settings of a listener, or nil if neither file is named.
func LoadServerConfig(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	reloader, err := newCertificateReloader(certFile, keyFile, log)
	if reloader == nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return reloader.getCertificate(), nil },
	}, nil
}

// LoadClientConfig returns the settings of a client that trusts caFile, or else the system's authorities,
// and presents its own certificate if it has one.
func LoadClientConfig(caFile, certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		text, err := ReadPEMFile(caFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s contains no PEM certificate", caFile)
		}
	}
	reloader, err := newCertificateReloader(certFile, keyFile, log)
	if err != nil {
		return nil, err
	}
	if reloader != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return reloader.getCertificate(), nil }
	}
	return config, nil
}

// ReadPEMFile reads a PEM file.
func ReadPEMFile(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return text, redactPEMError(err)
}

// redactPEMError removes PEM text from an error, in case a key was passed instead of a file path.
func redactPEMError(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok && strings.Contains(pathErr.Path, "-----BEGIN") {
		return errors.New("give the path of a PEM file, not its text")
	}
	return err
}

type certificateReloader struct {
	certFile, keyFile string
	log               *slog.Logger

	mu        sync.Mutex
	cert      *tls.Certificate
	loadedAt  time.Time
	isFailing bool
}

func newCertificateReloader(certFile, keyFile string, log *slog.Logger) (*certificateReloader, error) {
	switch {
	case certFile == "" && keyFile == "":
		return nil, nil
	case certFile == "" || keyFile == "":
		return nil, errors.New("set both the certificate and its key")
	}
	cert, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, redactPEMError(err)
	}
	return &certificateReloader{certFile: certFile, keyFile: keyFile, log: log, cert: &cert, loadedAt: time.Now()}, nil
}

// getCertificate reloads the files at most once per second.
func (reloader *certificateReloader) getCertificate() *tls.Certificate {
	reloader.mu.Lock()
	defer reloader.mu.Unlock()
	if time.Since(reloader.loadedAt) > time.Second {
		cert, err := tls.LoadX509KeyPair(reloader.certFile, reloader.keyFile)
		if err == nil {
			reloader.cert = &cert
		} else if !reloader.isFailing {
			reloader.log.Warn("cannot read the certificate; the last valid one stays in use", "file.path", reloader.certFile, "error.message", err.Error())
		}
		reloader.loadedAt = time.Now()
		reloader.isFailing = err != nil
	}
	return reloader.cert
}
