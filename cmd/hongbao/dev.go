package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/api/console"
	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/bus"
	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

func newDevCommand() *cobra.Command {
	var settings nodeFlags
	cmd := &cobra.Command{
		Use: "dev", Short: "Run the whole system on this machine, with its own Postgres, Redis and broker", Args: cobra.NoArgs,
		Long: `Run the whole system on this machine, with its own Postgres, Redis and Kafka-compatible broker.
The data is stored in the --data directory (default .data).

Choose the ports with --listen (the API and console, default 127.0.0.1:8080), --admin-listen (metrics,
default 127.0.0.1:8081) and --grpc-listen (off by default). Each must be a loopback address.
Port 0 selects a free port, and the "ready" log line shows the resulting addresses.

Postgres, Redis and the broker select free ports automatically, and reuse them on the next start if
they are still free. The file "env" in the --data directory lists their addresses and the API's URL.`,
		Example: `  # Start on the default ports.
  hongbao dev

  # Start a second stack, with its own data directory and ports.
  hongbao dev --data .data-2 --listen 127.0.0.1:9080 --admin-listen 127.0.0.1:9081

  # Use any free ports.
  hongbao dev --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, _ := cmd.Flags().GetString("data")
			ctx, cleanup := rollback.Begin(cmd.Context())
			return errors.Join(runDev(ctx, cmp.Or(dir, ".data"), &settings, cmd.OutOrStdout()), cleanup.Unwind())
		},
	}
	settings.addFlags(cmd.Flags())
	setGroupedUsage(cmd, nodeFlagGroups)
	return cmd
}

func runDev(ctx context.Context, dir string, settings *nodeFlags, printer io.Writer) error {
	c := &settings.config
	for _, address := range []string{c.Listen, c.AdminListen, cmp.Or(c.GRPCListen, c.Listen)} {
		if host, _, _ := net.SplitHostPort(address); host != "localhost" && !net.ParseIP(host).IsLoopback() {
			return newUsageErrorf("dev listens on loopback only, as in 127.0.0.1:8080, not on %q; use serve for other addresses", address)
		}
	}
	servers, err := devstack.Start(ctx, dir)
	if err != nil {
		return err
	}
	rollback.Push(ctx, "stack", servers.Close)

	c.AppliesSettings = true
	c.Playground = true
	c.Currencies = append(c.Currencies, string(domain.BenchCurrency))
	printedKey := ""
	if c.APIKey == "" {
		previousEnv, _ := devstack.ReadEnv(dir) // The file does not exist on the first start.
		c.APIKey = cmp.Or(previousEnv["HONGBAO_API_KEY"], auth.NewSecret())
		printedKey = c.APIKey
	}
	c.Postgres, c.RedisURL = eventstore.NewSingleDatabaseMap(servers.PostgresURL), servers.RedisURL
	c.Kafka = bus.Kafka{Brokers: servers.Kafka.Brokers, User: servers.Kafka.User, Password: servers.Kafka.Password}
	env := map[string]string{
		"HONGBAO_URL": "http://" + c.Listen, "HONGBAO_API_KEY": c.APIKey, "HONGBAO_NAMESPACE": c.Namespace,
		"HONGBAO_POSTGRES_URL": servers.PostgresURL, "HONGBAO_REDIS_URL": servers.RedisURL,
		"HONGBAO_KAFKA_BROKERS": strings.Join(c.Kafka.Brokers, ","), "HONGBAO_KAFKA_USER": c.Kafka.User, "HONGBAO_KAFKA_PASSWORD": c.Kafka.Password,
	}
	addRulesToEnv(env, c)
	if err := startSandbox(ctx, dir, c, env); err != nil {
		return err
	}
	// The env file must exist before the node serves requests. It is written again below with the port that the
	// node bound, which differs if --listen has port 0.
	if err := devstack.WriteEnv(dir, env); err != nil {
		return err
	}
	node, err := settings.startNode(ctx)
	if err != nil {
		return err
	}
	rollback.Push(ctx, "node", node.Close)
	env["HONGBAO_URL"] = node.URL
	if err := devstack.WriteEnv(dir, env); err != nil {
		return err
	}
	if err := printWelcome(printer, dir, node.URL, printedKey); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case err = <-node.Failed():
	case err = <-servers.Failed():
	}
	return err
}

// printWelcome prints example commands. key is empty if the user chose the API key, which is never printed.
func printWelcome(printer io.Writer, dir, url, key string) error {
	envFile, err := filepath.Abs(filepath.Join(dir, "env"))
	if err != nil {
		return err
	}
	consoleLink := url + console.Path + "#key=" + key
	if key == "" {
		consoleLink = url + console.Path + " (sign in with your key)"
		key = `$(. '` + strings.ReplaceAll(envFile, `'`, `'\''`) + `'; printf %s "$HONGBAO_API_KEY")`
	}
	_, err = fmt.Fprintf(printer, `
hongbao is ready at %[1]s, with its settings in %[3]s. Ctrl-C stops it.

Playground and console: %[4]s

Or, in another terminal, fund alice, send a packet, claim it as bob, and see his balance:

  AUTH="Authorization: Bearer %[2]s"
  curl -s %[1]s/v1/accounts/alice/deposits -H "$AUTH" -H "Idempotency-Key: d$RANDOM$$" -d '{"amount":888}'
  ID=$(curl -s %[1]s/v1/packets -H "$AUTH" -H "Idempotency-Key: p$RANDOM$$" -d '{"sender_id":"alice","kind":"lucky","amount":888,"count":3}' | cut -d'"' -f4)
  curl -s %[1]s/v1/packets/$ID/claims -H "$AUTH" -d '{"user_id":"bob"}'
  sleep 1; curl -s %[1]s/v1/accounts/bob -H "$AUTH"

`, url, key, envFile, consoleLink)
	return err
}
