// Command cmd is "make chaos" and "make mutants".
package main

import (
	"context"
	"encoding/json/v2"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hongbao-ledger/hongbao/internal/redisx"
	"github.com/hongbao-ledger/hongbao/test/chaos"
)

func main() {
	o := chaos.Options{Binary: os.Getenv("HONGBAO_TEST_BINARY")}
	flag.Uint64Var(&o.Seed, "seed", uint64(time.Now().Unix()), "random seed of the faults and the workload")
	flag.IntVar(&o.Faults, "faults", 40, "number of faults to inject")
	flag.StringVar(&o.Only, "only", "", "inject only the faults whose name matches this `regexp`")
	flag.IntVar(&o.Nodes, "nodes", 2, "number of hongbao serve processes")
	flag.IntVar(&o.Databases, "databases", 1, "number of Postgres servers")
	flag.BoolVar(&o.RedisCluster, "redis-cluster", false, "use a Redis Cluster of three masters")
	flag.BoolVar(&o.NoWebhooks, "no-webhooks", false, "run without the app's webhook and the coupon issuer")
	flag.DurationVar(&o.StallTimeout, "stall-timeout", 90*time.Second, "timeout of each wait for a required condition")
	mutants := flag.String("mutants", "", "run the mutation tests instead, on each mutant whose name matches this `regexp`")
	asJSON := flag.Bool("json", false, "print the report as JSON")
	flag.Parse()
	if o.Binary == "" || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, `chaos: run it as make chaos ARGS="-seed 1 -faults 40"`)
		os.Exit(2)
	}
	o.Progress = os.Stderr
	redisx.SetLogger(slog.New(slog.DiscardHandler))

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var result interface {
		fmt.Stringer
		Passed() bool
	}
	var err error
	if *mutants != "" {
		result, err = chaos.RunMutants(ctx, o, *mutants)
	} else {
		result, err = chaos.Run(ctx, o)
	}
	stop()
	switch {
	case err != nil:
	case *asJSON:
		err = json.MarshalWrite(os.Stdout, result, json.Deterministic(true))
	default:
		_, err = fmt.Print(result)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
	}
	if err != nil || !result.Passed() {
		os.Exit(1)
	}
}
