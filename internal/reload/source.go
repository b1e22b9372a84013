package reload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

type source struct {
	name  string // safe to log
	read  func(context.Context) ([]byte, error)
	close func()
}

func openSource(name string, client redis.UniversalClient) (source, error) {
	switch scheme, rest, _ := strings.Cut(name, ":"); {
	case (scheme == "etcd" || scheme == "etcds") && rest != "":
		return openEtcd(name)
	case name == "" || name == "redis:" || strings.HasPrefix(rest, "//"):
		return source{}, errors.New("a source is a file's path, redis:KEY or etcd://host:port/KEY")
	case scheme == "redis" && rest != "":
		if client == nil {
			return source{}, fmt.Errorf("%s: no Redis is configured", name)
		}
		return source{name: name, close: func() {}, read: func(ctx context.Context) ([]byte, error) {
			return client.GetRange(ctx, rest, 0, maxDocumentSize).Bytes()
		}}, nil
	}
	return source{name: name, close: func() {}, read: func(context.Context) ([]byte, error) {
		return readFile(name)
	}}, nil
}

func readFile(path string) ([]byte, error) {
	// Opening a pipe would block indefinitely.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, maxDocumentSize+1))
}

func openEtcd(rawURL string) (source, error) {
	// Errors never quote the URL: a password with an unescaped / ? or # may be in any part of it.
	errMalformed := errors.New("an etcd source is etcd://user:password@host:port/KEY, with special characters percent-encoded")
	u, err := url.Parse(rawURL)
	if err != nil || u.Port() == "" || len(u.Path) < 2 || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return source{}, errMalformed
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return source{}, errMalformed
	}
	name, usesTLS := u.Scheme+"://"+u.Host+u.Path, u.Scheme == "etcds"
	for option := range query {
		isTLSOption := option == "cacert" || option == "cert" || option == "key"
		if option != "addr" && (!usesTLS || !isTLSOption) {
			return source{}, fmt.Errorf("%s: unknown option %q: the options are addr, and with etcds cacert, cert and key", name, option)
		}
	}

	config := etcd.Config{
		Endpoints:   append([]string{u.Host}, query["addr"]...),
		Username:    u.User.Username(),
		DialTimeout: readTimeout,
		Logger:      zap.NewNop(),
	}
	config.Password, _ = u.User.Password()
	if usesTLS {
		files := transport.TLSInfo{TrustedCAFile: query.Get("cacert"), CertFile: query.Get("cert"), KeyFile: query.Get("key")}
		if config.TLS, err = files.ClientConfig(); err != nil {
			return source{}, fmt.Errorf("%s: %w", name, err)
		}
	}
	client, err := etcd.New(config)
	if err != nil {
		return source{}, fmt.Errorf("%s: %w", name, err)
	}
	return source{name: name, close: func() { _ = client.Close() }, read: func(ctx context.Context) ([]byte, error) {
		reply, err := client.Get(ctx, u.Path)
		if err != nil || len(reply.Kvs) == 0 {
			return nil, err
		}
		return reply.Kvs[0].Value, nil
	}}, nil
}
