package main

import (
	"github.com/spf13/pflag"

	"github.com/hongbao-ledger/hongbao/app/loadshed"
	"github.com/hongbao-ledger/hongbao/queries"
	"github.com/hongbao-ledger/hongbao/server"
)

func addLoadSheddingFlags(flags *pflag.FlagSet, c *server.Config) {
	shedding, defaults := &c.LoadShedding, loadshed.DefaultConfig
	flags.DurationVar(&c.TicketTTL, "ticket-life", queries.DefaultTicketTTL, "TTL of a grab's ticket if the user does not claim")
	flags.Float64Var(&shedding.Rate, "degrade-rate", defaults.Rate, "requests per second on this node above which L1 sheds optional reads")
	flags.BoolVar(&shedding.EqualOnly, "degrade-equal-only", false, "at L1, also reject new lucky packets")
	flags.Float64Var(&shedding.RedisCPU, "degrade-redis-cpu", defaults.RedisCPU, "`percent` of one core above which L2 serves reads without Redis")
	flags.BoolVar(&shedding.RedisManual, "degrade-redis-manual", false, "stay at L2 until an operator ends it")
	flags.DurationVar(&shedding.Lag, "degrade-lag", defaults.Lag, "payout lag above which L3 throttles claims and sends")
	flags.Float64Var(&shedding.MinRate, "degrade-min-rate", defaults.MinRate, "claims and sends per second that L3 always admits on this node")
	flags.DurationVar(&shedding.RecoveryDelay, "degrade-hold", defaults.RecoveryDelay, "how long a signal must stay below its threshold before its level ends")
}
