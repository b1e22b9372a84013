package bench

import (
	"context"
	_ "embed"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/api"
	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/internal/rollback"
)

// A baseline is a minimal handler on the product's HTTP stack, and the number of packets on which it is measured.
type baseline struct {
	handler     string
	packetCount int
}

var (
	ceilingBaseline       = baseline{"ceiling", 1}
	luaBaseline           = baseline{"lua", 1}
	rowlockBaseline       = baseline{"rowlock", 1}
	rowlockSpreadBaseline = baseline{"rowlock", 1000}
)

func (b baseline) String() string {
	if b.packetCount > 1 {
		return fmt.Sprint(b.handler, " x", b.packetCount)
	}
	return b.handler
}

// measureBaseline measures reference once per scenario and caches the rate. Call it while no node is busy.
func (b *bench) measureBaseline(ctx context.Context, reference baseline) (rate float64, err error) {
	if rate, ok := b.baselineRates[reference]; ok {
		return rate, nil
	}
	ctx, cleanup := rollback.Begin(ctx)
	defer func() { err = errors.Join(err, cleanup.Unwind()) }()
	l, err := b.newLedger(ctx)
	if err != nil {
		return 0, err
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	l.env = append(l.env, "GOGC=600") // the product's own default
	server, err := l.startProcess(ctx, self, "-serve-baselines")
	if err != nil {
		return 0, err
	}
	b.baselineRates[reference], err = b.measureMedianRate(func(plan loadgen.Plan) (loadgen.Result, error) {
		return loadgen.Run(ctx, plan, loadgen.NewUnsentPackets(reference.packetCount).NewClaimWorkload(), loadgen.Target{URL: server.URL + "/" + reference.handler, Key: apiKey}), nil
	})
	return b.baselineRates[reference], err
}

// measureBaselineAndStartNode measures reference, and then starts a node on a new ledger.
func (b *bench) measureBaselineAndStartNode(ctx context.Context, reference baseline, flags ...string) (*ledger, *process, error) {
	if _, err := b.measureBaseline(ctx, reference); err != nil {
		return nil, nil, err
	}
	return b.startLedgerAndNode(ctx, flags...)
}

// printBaselineRatio calls printRatio with the rate of reference, which must have been measured.
func (b *bench) printBaselineRatio(label string, rate float64, reference baseline, target float64) {
	b.printRatio(label, rate, reference.String(), b.baselineRates[reference], target)
}

//go:embed baseline.lua
var baselineClaimScript string

const baselineShareCount = 1 << 40

// ServeBaselines serves the three handlers until ctx ends.
func ServeBaselines(ctx context.Context) error {
	options, err := redis.ParseURL(os.Getenv("HONGBAO_REDIS_URL"))
	if err != nil {
		return err
	}
	options.PoolSize = 64
	cache := redis.NewClient(options)
	script := redis.NewScript(baselineClaimScript)
	config, err := pgxpool.ParseConfig(os.Getenv("HONGBAO_POSTGRES_URL"))
	if err != nil {
		return err
	}
	config.MaxConns = 8 // more connections would only wait for the row lock
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := createBaselinePackets(ctx, cache, pool); err != nil {
		return err
	}

	engine := api.NewEngine()
	registerHandler := func(name string, claim func(ctx context.Context, packet, user string) error) {
		engine.POST("/"+name+"/v1/packets/:id/claims", func(c *gin.Context) {
			var body struct {
				Packet string `json:"packet_id"`
				User   string `json:"user_id"`
				Amount int64  `json:"amount"`
			}
			err := json.UnmarshalRead(c.Request.Body, &body)
			body.Packet = c.Param("id")
			body.Amount = loadgen.MeanShare
			if err != nil || claim(ctx, body.Packet, body.User) != nil {
				c.Status(http.StatusInternalServerError)
				return
			}
			response, _ := json.Marshal(&body)
			c.Data(http.StatusCreated, "application/json", response)
		})
	}
	registerHandler(ceilingBaseline.handler, func(context.Context, string, string) error { return nil })
	registerHandler(luaBaseline.handler, func(ctx context.Context, packet, user string) error {
		amount, err := script.Run(ctx, cache, []string{"stock:" + packet, "claims:" + packet}, user, loadgen.MeanShare).Int64()
		if err == nil && amount < 0 {
			return errors.New("sold out")
		}
		return err
	})
	registerHandler(rowlockBaseline.handler, func(ctx context.Context, packet, user string) error {
		return pool.QueryRow(ctx, `WITH taken AS (UPDATE packets SET shares = shares - 1 WHERE id = $1 AND shares > 0 RETURNING id)
			INSERT INTO claims SELECT id, $2, $3 FROM taken RETURNING amount`, packet, user, loadgen.MeanShare).Scan(new(int64))
	})

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := api.NewHTTPServer(engine, slog.Default())
	context.AfterFunc(ctx, func() { _ = server.Close() })
	slog.New(slog.NewJSONHandler(os.Stderr, nil)).Info("ready", "url.full", "http://"+listener.Addr().String(), "labels.admin_url", "")
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func createBaselinePackets(ctx context.Context, cache *redis.Client, pool *pgxpool.Pool) error {
	ids := loadgen.NewUnsentPackets(rowlockSpreadBaseline.packetCount).IDs
	shareCounts := map[string]any{}
	for _, id := range ids {
		shareCounts["stock:"+id] = baselineShareCount
	}
	_, err := pool.Exec(ctx, `CREATE TABLE packets (id text PRIMARY KEY, shares bigint NOT NULL) WITH (fillfactor = 50);
		CREATE TABLE claims (packet text, user_id text, amount bigint NOT NULL, PRIMARY KEY (packet, user_id))`)
	if err == nil {
		_, err = pool.Exec(ctx, `INSERT INTO packets SELECT unnest($1::text[]), $2`, ids, baselineShareCount)
	}
	return errors.Join(err, cache.MSet(ctx, shareCounts).Err())
}
