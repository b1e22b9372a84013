package main

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/app/settings"
	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/internal/tlsfiles"
)

// This file has the connection flags that several commands share, with one type for each server.

type postgresFlags struct {
	url      string
	shardMap []string
}

func (p *postgresFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&p.url, "postgres-url", "", "`URL` of Postgres, the only source of truth")
	flags.StringArrayVar(&p.shardMap, "shard-map", nil, "another database and its shards, as `0-15,40=URL` or none=URL; the other shards are at --postgres-url")
}

func (p *postgresFlags) parseShardMap() ([]eventstore.Placement, error) {
	if p.url == "" && len(p.shardMap) == 0 {
		return nil, newUsageErrorf("set --postgres-url, or --data to attach to a dev stack")
	}
	placements, err := eventstore.ParseShardMap(p.url, p.shardMap)
	if err != nil {
		return nil, usageError{err}
	}
	return placements, nil
}

// openLedger opens the ledger as the operating system user.
func (p *postgresFlags) openLedger(ctx context.Context, prepare admin.PrepareFunc) (*admin.Ledger, error) {
	placements, err := p.parseShardMap()
	if err != nil {
		return nil, err
	}
	return admin.Open(ctx, placements, prepare, newOperatorMetadata())
}

// A ledgerFunc is the body of a command that works on an open ledger.
type ledgerFunc func(ctx context.Context, ledger *admin.Ledger, args []string) error

// runWithLedger adds the Postgres flags to cmd, and makes it call run on an open ledger. domain.ErrInvalid from run is
// a usage error. Checks that need no connection belong in cmd.PreRunE.
func runWithLedger(cmd *cobra.Command, prepare admin.PrepareFunc, run ledgerFunc) *cobra.Command {
	var postgres postgresFlags
	postgres.addFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ledger, err := postgres.openLedger(cmd.Context(), prepare)
		if err != nil {
			return err
		}
		defer ledger.Close()
		err = run(cmd.Context(), ledger, args)
		if errors.Is(err, domain.ErrInvalid) {
			return usageError{err}
		}
		return err
	}
	return cmd
}

func addServerOptionFlags(flags *pflag.FlagSet, options *eventstore.ServerOptions) {
	flags.BoolVar(&options.HasDurableStorage, "postgres-durable-storage", false, "declare that the storage is durable although fsync or full_page_writes is off, as on some managed services")
}

func addNamespaceFlag(flags *pflag.FlagSet, namespace *string) {
	flags.StringVar(namespace, "namespace", "hongbao", "prefix of Redis keys and Kafka names, so that deployments can share those servers")
}

type redisFlags struct{ url string }

func (r *redisFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&r.url, "redis-url", "", "`URL` of Redis: redis://, rediss://, redis+cluster:// or redis+sentinel://")
}

func (r *redisFlags) openClient() (redis.UniversalClient, error) {
	if r.url == "" {
		return nil, newUsageErrorf("set --redis-url, or --data to attach to a dev stack")
	}
	redisx.SetLogger(slog.New(slog.DiscardHandler)) // The command reports the same errors itself.
	client, err := redisx.Open(r.url)
	if err != nil {
		return nil, newUsageErrorf("--redis-url: %w", err)
	}
	return client, nil
}

// validate checks the URL without connecting.
func (r *redisFlags) validate() error {
	client, err := r.openClient()
	if err != nil {
		return err
	}
	return client.Close()
}

type kafkaFlags struct {
	config bus.Kafka
	tls    kafkaTLSFlags
}

func (k *kafkaFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&k.config.Brokers, "kafka-brokers", nil, "Kafka brokers, as `host:port,...`")
	flags.StringVar(&k.config.User, "kafka-user", "", "SASL user; SASL is disabled if empty")
	flags.StringVar(&k.config.Password, "kafka-password", "", "SASL password")
	flags.StringVar(&k.config.Mechanism, "kafka-mechanism", "PLAIN", "SASL mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
	k.tls.addFlags(flags)
}

func (k *kafkaFlags) loadConfig() (_ bus.Kafka, err error) {
	k.config.TLS, err = k.tls.loadConfig()
	return k.config, err
}

// kafkaTLSFlags enable TLS if any of them is set.
type kafkaTLSFlags struct {
	isEnabled                 bool
	caFile, certFile, keyFile string
}

func (k *kafkaTLSFlags) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&k.isEnabled, "kafka-tls", false, "connect to Kafka over TLS; implied by the other --kafka-tls-* flags")
	flags.StringVar(&k.caFile, "kafka-tls-ca", "", "PEM `file` of the certificate authorities to trust instead of the system's")
	flags.StringVar(&k.certFile, "kafka-tls-cert", "", "PEM `file` of a client certificate")
	flags.StringVar(&k.keyFile, "kafka-tls-key", "", "PEM `file` of the certificate's private key")
}

func (k *kafkaTLSFlags) loadConfig() (*tls.Config, error) {
	if *k == (kafkaTLSFlags{}) {
		return nil, nil
	}
	config, err := tlsfiles.LoadClientConfig(k.caFile, k.certFile, k.keyFile, newLogger(os.Stderr, slog.LevelWarn))
	if err != nil {
		return nil, newUsageErrorf("--kafka-tls: %w", err)
	}
	return config, nil
}

// zoneFlag is a time zone by its IANA name.
type zoneFlag struct{ *time.Location }

func (z *zoneFlag) addFlag(flags *pflag.FlagSet) {
	_ = z.Set(domain.DefaultSettings().TimeZone) // This cannot fail, because the time zone database is embedded.
	flags.Var(z, "time-zone", "IANA time zone that defines the day for quotas, reports and schedules")
}

func (z *zoneFlag) Set(name string) (err error) {
	if name == "" { // LoadLocation would return UTC, which would shift every day boundary.
		return errors.New("specify a zone, such as Asia/Shanghai or UTC")
	}
	z.Location, err = time.LoadLocation(name)
	return err
}

// useLedgerZone replaces the default by the ledger's time zone. An explicit --time-zone is kept even if it
// differs, because a report changes no state.
func (z *zoneFlag) useLedgerZone(cmd *cobra.Command, store *eventstore.Store) error {
	if cmd.Flags().Changed("time-zone") {
		return nil
	}
	recorded, err := settings.LoadOrDefault(cmd.Context(), store, settings.Request{})
	if err != nil {
		return err
	}
	return z.Set(recorded.TimeZone)
}

func (*zoneFlag) Type() string { return "zone" }
