package bench

import (
	"fmt"
	"os"

	"github.com/prometheus/procfs"
)

// cpuSeconds is the CPU time that this process and its descendants have used, by program.
// It is empty where there is no /proc.
type cpuSeconds map[string]float64

func readCPU() cpuSeconds {
	processes, _ := procfs.AllProcs()
	stats := map[int]procfs.ProcStat{}
	for _, p := range processes {
		if stat, err := p.Stat(); err == nil {
			stats[p.PID] = stat
		}
	}
	used := cpuSeconds{}
	selfPID := os.Getpid()
	for pid, stat := range stats {
		for ancestor := pid; ancestor > 1; ancestor = stats[ancestor].PPID {
			if ancestor == selfPID {
				used[stat.Comm] += stat.CPUTime()
				break
			}
		}
	}
	if stat, ok := stats[selfPID]; ok {
		used["bench"] = used[stat.Comm]
	}
	return used
}

// subtract returns the CPU time that was used between before and c.
func (c cpuSeconds) subtract(before cpuSeconds) cpuSeconds {
	usage := cpuSeconds{}
	for program, seconds := range c {
		usage[program] = seconds - before[program]
	}
	return usage
}

func (c cpuSeconds) getMicrosecondsPerSuccess(program string, successCount int64) float64 {
	return c[program] * 1e6 / float64(successCount)
}

// printPerSuccess prints the CPU time used since c was read, divided by successCount.
func (c cpuSeconds) printPerSuccess(successCount int64) {
	readCPU().subtract(c).printUsagePerSuccess(successCount)
}

// printUsagePerSuccess prints c divided by successCount. The broker and the load generator run in the benchmark's
// process.
func (c cpuSeconds) printUsagePerSuccess(successCount int64) {
	if len(c) == 0 {
		return
	}
	fmt.Printf("  CPU for each: node %.1f µs, Postgres %.1f, Redis %.1f, load and broker %.1f\n",
		c.getMicrosecondsPerSuccess("hongbao", successCount), c.getMicrosecondsPerSuccess("postgres", successCount),
		c.getMicrosecondsPerSuccess("redis-server", successCount), c.getMicrosecondsPerSuccess("bench", successCount))
}
