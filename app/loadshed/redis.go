package loadshed

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hongbao-ledger/hongbao/internal/redisx"
)

// maxBadSamples is how many consecutive bad samples activate L2. A single one may be a failover or one slow command.
const maxBadSamples = 3

func (c *Controller) newRedisSampler() func(context.Context) error {
	var meter cpuMeter
	var badSampleCount int
	return func(ctx context.Context) error {
		cpu, err := meter.measureMaxLoad(ctx, c.deps.Redis)
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil
		}
		badSampleCount++
		if err == nil && cpu <= c.config.RedisCPU {
			badSampleCount = 0
		}
		c.getLevel(BypassRedis).observeSample(time.Now(), badSampleCount >= maxBadSamples, err == nil && cpu < recoveryRatio*c.config.RedisCPU)
		c.updateSignals(func(s *Signals) { s.RedisCPU, s.RedisUp = cpu, err == nil })
		return err
	}
}

// A cpuMeter converts the CPU time that each server has used into a percentage of one core.
type cpuMeter struct {
	previousByAddress map[string]cpuTime
}

type cpuTime struct {
	seconds float64
	at      time.Time
}

// measureMaxLoad returns the load of the busiest master since the last call.
func (m *cpuMeter) measureMaxLoad(ctx context.Context, client redis.UniversalClient) (percent float64, err error) {
	var mu sync.Mutex
	next := map[string]cpuTime{}
	err = redisx.ForEachMaster(ctx, client, func(address string, server redis.UniversalClient) error {
		if err := server.Ping(ctx).Err(); err != nil {
			return err
		}
		// A managed Redis may deny INFO. Then only failed pings activate L2.
		if seconds, ok := parseCPUSeconds(server.InfoMap(ctx, "cpu").Val()["CPU"]); ok {
			mu.Lock()
			defer mu.Unlock()
			next[address] = cpuTime{seconds, time.Now()}
		}
		return nil
	})
	for address, now := range next {
		if before, ok := m.previousByAddress[address]; ok {
			percent = max(percent, 100*(now.seconds-before.seconds)/now.at.Sub(before.at).Seconds())
		}
	}
	m.previousByAddress = next
	return percent, err
}

// parseCPUSeconds prefers the time of the thread that runs commands, where the server reports it.
func parseCPUSeconds(info map[string]string) (seconds float64, ok bool) {
	for _, suffix := range []string{"_main_thread", ""} {
		system, errSystem := strconv.ParseFloat(info["used_cpu_sys"+suffix], 64)
		user, errUser := strconv.ParseFloat(info["used_cpu_user"+suffix], 64)
		if errSystem == nil && errUser == nil {
			return system + user, true
		}
	}
	return 0, false
}
