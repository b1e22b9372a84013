// Package redisx opens all Redis clients and pipelines scripts. Its clients respect context deadlines and fail
// fast, and its errors never contain a password.
package redisx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	dialTimeout = time.Second
	readTimeout = 2 * time.Second // go-redis uses it for writes too
	// A failed command is retried anyway. The library's default of five dials for each attempt would make every
	// caller wait seconds while Redis is down.
	defaultDialAttempts = 1
)

// Open returns a client, without connecting. The URL's scheme chooses the kind:
//
//	redis://[user:password@]host:6379[/db]
//	unix://[user:password@]/path/to/socket[?db=0]
//	redis+cluster://[user:password@]host:6379[?addr=host2:6379&addr=...]
//	redis+sentinel://[user:password@]host:26379[/db]?master_name=NAME[&addr=host2:26379][&password=...]
//
// Write rediss for TLS, which trusts the system's roots (SSL_CERT_FILE names others). With
// Sentinel, the credentials before the @ are the sentinels', and the username and password options
// are the master's. Other options are those of go-redis, such as pool_size, dial_timeout (1s) and
// read_timeout (2s).
func Open(rawURL string) (redis.UniversalClient, error) {
	u, err := url.Parse(rawURL)
	// A password with an unescaped / ? or # is parsed as URL parts that the library quotes in errors.
	if err != nil || u.Opaque != "" || u.Fragment != "" ||
		u.Scheme != "unix" && strings.Contains(u.Path+u.RawQuery, "@") {
		return nil, errors.New("redis URL: expected redis://user:password@host:port, with special characters percent-encoded")
	}
	var kind string
	u.Scheme, kind, _ = strings.Cut(u.Scheme, "+")
	newClient, ok := clientFactories[kind]
	if !ok {
		return nil, errors.New("redis URL: the scheme may end in +cluster or +sentinel only")
	}
	client, err := newClient(u)
	switch {
	case err == nil:
		return client, nil
	case u.Query().Has("password") && !errors.Is(err, errNoMaster):
		// The tail of a password with an unescaped & would be quoted as an unknown option.
		return nil, errors.New("redis URL: an option is unknown or malformed; percent-encode the password option")
	default:
		return nil, fmt.Errorf("redis URL: %w", err)
	}
}

var errNoMaster = errors.New("the master_name option is required with Sentinel")

var clientFactories = map[string]func(*url.URL) (redis.UniversalClient, error){
	"": func(u *url.URL) (redis.UniversalClient, error) {
		options, err := redis.ParseURL(u.String())
		if err != nil {
			return nil, err
		}
		applyDefaults(&options.ContextTimeoutEnabled, &options.DialTimeout, &options.ReadTimeout, &options.DialerRetries)
		return redis.NewClient(options), nil
	},
	"cluster": func(u *url.URL) (redis.UniversalClient, error) {
		if db := strings.Trim(u.Path, "/"); db != "" && db != "0" {
			return nil, errors.New("a cluster has database 0 only")
		}
		options, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, err
		}
		applyDefaults(&options.ContextTimeoutEnabled, &options.DialTimeout, &options.ReadTimeout, &options.DialerRetries)
		return redis.NewClusterClient(options), nil
	},
	"sentinel": func(u *url.URL) (redis.UniversalClient, error) {
		options, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, err
		}
		if options.MasterName == "" {
			return nil, errNoMaster
		}
		applyDefaults(&options.ContextTimeoutEnabled, &options.DialTimeout, &options.ReadTimeout, &options.DialerRetries)
		return redis.NewFailoverClient(options), nil
	},
}

// applyDefaults sets the options that the URL left unset. The library's three option types share no interface.
func applyDefaults(contextTimeoutEnabled *bool, dial, read *time.Duration, dialAttempts *int) {
	*contextTimeoutEnabled = true
	*dial = cmp.Or(*dial, dialTimeout)
	*read = cmp.Or(*read, readTimeout)
	*dialAttempts = cmp.Or(*dialAttempts, defaultDialAttempts)
}

// SetLogger redirects the library's own messages from stderr to log at debug level, because callers receive the
// same failures as errors. It is process-wide: call it once, before Open.
func SetLogger(log *slog.Logger) { redis.SetLogger(libraryLogger{log}) }

type libraryLogger struct{ log *slog.Logger }

func (l libraryLogger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, fmt.Sprintf(format, args...))
}
