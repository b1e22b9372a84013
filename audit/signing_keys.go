package audit

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
)

// Keys are PEM files, as "openssl genpkey -algorithm ed25519" and "openssl pkey -pubout" write them.
const (
	privateKeyBlockType = "PRIVATE KEY"
	publicKeyBlockType  = "PUBLIC KEY"
)

// GenerateKey writes a new signing key to path and its public key to path.pub. It overwrites neither.
func GenerateKey(path string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	privateDER, _ := x509.MarshalPKCS8PrivateKey(private) // both fail only for unknown kinds of key
	publicDER, _ := x509.MarshalPKIXPublicKey(public)
	if err := createFile(path, pem.EncodeToMemory(&pem.Block{Type: privateKeyBlockType, Bytes: privateDER}), 0o600); err != nil {
		return err
	}
	if err := createFile(path+".pub", pem.EncodeToMemory(&pem.Block{Type: publicKeyBlockType, Bytes: publicDER}), 0o644); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// ReadPrivateKey reads a signing key.
func ReadPrivateKey(path string) (ed25519.PrivateKey, error) {
	return readKey[ed25519.PrivateKey](path, privateKeyBlockType, x509.ParsePKCS8PrivateKey)
}

// ReadPublicKey reads the public key of a signing key.
func ReadPublicKey(path string) (ed25519.PublicKey, error) {
	return readKey[ed25519.PublicKey](path, publicKeyBlockType, x509.ParsePKIXPublicKey)
}

func readKey[K any](path, kind string, parse func([]byte) (any, error)) (key K, err error) {
	text, err := readSmallFile(path)
	if err != nil {
		return key, err
	}
	if block, _ := pem.Decode(text); block != nil && block.Type == kind {
		parsed, _ := parse(block.Bytes)
		if key, ok := parsed.(K); ok {
			return key, nil
		}
	}
	return key, fmt.Errorf("%s is not an Ed25519 %s in PEM", path, kind)
}
