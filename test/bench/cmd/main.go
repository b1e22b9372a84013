// Command cmd is "make bench".
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/hongbao-ledger/hongbao/test/bench"
)

func main() {
	var o bench.Options
	flag.StringVar(&o.ScenarioPattern, "only", "", "run only the scenarios whose name matches this `regexp`")
	flag.DurationVar(&o.RunDuration, "run", 3*time.Second, "length of one timed run")
	flag.IntVar(&o.RunCount, "runs", 3, "number of timed runs; the median is reported")
	flag.DurationVar(&o.SustainedDuration, "hold", time.Minute, "length of a sustained run")
	flag.BoolVar(&o.IncludesLargeLog, "large", false, "add the rows on a log of ten million events")
	flag.StringVar(&o.ProfileDirectory, "profiles", "", "write the nodes' CPU profiles to this `directory`")
	flag.StringVar(&o.PlotFile, "plot", "", "draw the ratios in this SVG `file`")
	serveBaselines := flag.Bool("serve-baselines", false, "serve the baseline handlers (internal: the benchmark starts this process itself)")
	flag.Parse()
	o.Binary = os.Getenv("HONGBAO_TEST_BINARY")

	debug.SetGCPercent(600) // the broker and the load generator share the CPU with the measured node
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *serveBaselines {
		err = bench.ServeBaselines(ctx)
	} else {
		err = bench.Run(ctx, o)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
