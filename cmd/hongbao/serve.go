package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hongbao-ledger/hongbao/api"
	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/queries"
	"github.com/hongbao-ledger/hongbao/server"
)

// nodeFlags are the settings that serve and dev share.
type nodeFlags struct {
	config   server.Config
	access   accessFlags
	logLevel slog.Level
	ledger   ledgerFlags
}

func (n *nodeFlags) addFlags(flags *pflag.FlagSet) {
	c := &n.config
	flags.StringVar(&c.Listen, "listen", "127.0.0.1:8080", "`address` of the API")
	flags.StringVar(&c.AdminListen, "admin-listen", "127.0.0.1:8081", "`address` of /metrics and /debug/pprof/, which have no authentication")
	flags.StringSliceVar(&c.Roles, "roles", server.Roles, "the roles that this node runs")
	flags.StringVar(&c.APIKey, "api-key", "", "an admin key; set it as an environment variable, because other users can read a command line")
	flags.TextVar(&n.logLevel, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
	addNamespaceFlag(flags, &c.Namespace)
	n.ledger.addFlags(flags, c)
	addChannelFlags(flags, &c.Settlement)
	addCheckpointScheduleFlags(flags, &c.Checkpoints)
	addLoadSheddingFlags(flags, c)
	n.access.addFlags(flags, c)
	flags.IntVar(&c.MaxStreams, "max-streams", queries.DefaultMaxStreams, "maximum number of open event streams on this node")
	flags.DurationVar(&c.StreamHeartbeat, "stream-heartbeat", api.DefaultHeartbeat, "heartbeat interval of event streams; a client that stalls this long is disconnected")

	flags.StringVar(&c.Webhook.Secret, "webhook-secret", "", "the secret that signs webhooks: whsec_ followed by base64")
	flags.StringVar(&c.Issuer.Secret, "issuer-secret", "", "the secret that signs calls to the issuer: whsec_ followed by base64")
	flags.DurationVar(&c.WebhookTimeout, "webhook-timeout", 3*time.Second, "timeout of one call to the app or the issuer")
	flags.DurationVar(&c.TaskLease, "task-lease", 20*time.Second, "duration of a worker's lease on a task, after which another worker may run it")
	flags.StringVar(&c.Purge.TimeOfDay, "purge-at", server.DefaultPurge.TimeOfDay, "`time` of day, in --time-zone, at which request fingerprints and completed tasks are purged")
	flags.DurationVar(&c.Purge.Retention, "purge-after", server.DefaultPurge.Retention, "retention period of request fingerprints and completed tasks")
	flags.DurationVar(&c.Purge.Timeout, "purge-limit", server.DefaultPurge.Timeout, "timeout of one purge run")
	requirePositiveValues(flags, "settle-every")
}

// resolveConfig completes the config from the flags, and validates it.
func (n *nodeFlags) resolveConfig() (err error) {
	if err := n.ledger.applyToConfig(); err != nil {
		return err
	}
	n.config.Log = newLogger(os.Stderr, n.logLevel)
	return markUsageError(errors.Join(n.access.applyToConfig(&n.config), n.config.Validate()))
}

// validateOffline reports the usage errors that can be found without a connection.
func (n *nodeFlags) validateOffline() error {
	if err := n.resolveConfig(); err != nil {
		return err
	}
	store, err := eventstore.Open(n.config.Postgres)
	if err != nil {
		return usageError{err}
	}
	store.Close()
	return (&redisFlags{url: n.config.RedisURL}).validate()
}

func checkRedisVersion(ctx context.Context, url string) error {
	client, err := redisx.Open(url)
	if err != nil {
		return err
	}
	return errors.Join(redisx.CheckVersion(ctx, client), client.Close())
}

// startNode starts a node on the configured servers.
func (n *nodeFlags) startNode(ctx context.Context) (*server.Node, error) {
	if err := n.resolveConfig(); err != nil {
		return nil, err
	}
	redisx.SetLogger(n.config.Log)
	if err := checkRedisVersion(ctx, n.config.RedisURL); err != nil {
		return nil, fmt.Errorf("--redis-url: %w", err)
	}
	node, err := server.Start(ctx, n.config)
	if errors.Is(err, auth.ErrNoKeys) {
		return nil, usageError{err}
	}
	if err == nil {
		n.config.Log.Info("ready", "url.full", node.URL, "labels.admin_url", node.AdminURL, "labels.grpc_address", node.GRPCAddress, "service.node.roles", n.config.Roles)
	}
	return node, err
}

func newServeCommand() *cobra.Command {
	var (
		settings nodeFlags
		postgres postgresFlags
		redis    redisFlags
		kafka    kafkaFlags

		validateOnly bool
	)
	cmd := &cobra.Command{
		Use: "serve", Short: "Run one node on existing Postgres, Redis and Kafka servers", Args: cobra.NoArgs,
		Long: `Run one node on existing Postgres, Redis and Kafka servers.

Each flag can also be an environment variable (--redis-url is HONGBAO_REDIS_URL) or a key of the
--config file (redis-url). Pass secrets in one of those ways, because other users can read a command line.
A node with the api role needs an API key: create one with "hongbao keys create", or set --api-key.`,
		Example: `  # Create the first API key, then start a node with all roles.
  hongbao keys create admin --role admin --postgres-url postgres://hongbao@127.0.0.1:5432/hongbao
  hongbao serve --postgres-url postgres://hongbao@127.0.0.1:5432/hongbao \
    --redis-url redis://127.0.0.1:6379 --kafka-brokers 127.0.0.1:9092

  # Validate a configuration file without connecting to any server.
  hongbao serve --config /etc/hongbao/hongbao.yaml --validate-only`,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			c := &settings.config
			if c.Postgres, err = postgres.parseShardMap(); err != nil {
				return err
			}
			if c.Kafka, err = kafka.loadConfig(); err != nil {
				return err
			}
			c.RedisURL = redis.url
			if validateOnly {
				return settings.validateOffline()
			}
			node, err := settings.startNode(cmd.Context())
			if err != nil {
				return err
			}
			select {
			case <-cmd.Context().Done():
			case err = <-node.Failed():
			}
			return errors.Join(err, node.Close())
		},
	}
	settings.addFlags(cmd.Flags())
	postgres.addFlags(cmd.Flags())
	addServerOptionFlags(cmd.Flags(), &settings.config.ServerOptions)
	redis.addFlags(cmd.Flags())
	kafka.addFlags(cmd.Flags())
	cmd.Flags().BoolVar(&validateOnly, "validate-only", false, "check the settings and exit, without connecting to any server")
	appendUsageNote(cmd.Flags(), "postgres-url", "required, unless --shard-map assigns every shard")
	appendUsageNote(cmd.Flags(), "redis-url", "required")
	appendUsageNote(cmd.Flags(), "kafka-brokers", "required, unless api is the only role")
	setGroupedUsage(cmd, nodeFlagGroups)
	return cmd
}

func newMigrateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "migrate", Short: "Apply pending schema migrations, as serve does when it starts", Args: cobra.NoArgs}
	return runWithLedger(cmd, migrateWithProgress, func(context.Context, *admin.Ledger, []string) error {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "The schema is up to date.")
		return err
	})
}
