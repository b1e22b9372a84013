package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
)

// A memoryPeak is the maximum resident set size of a process. It stays 0 on systems without /proc. The rusage
// value from wait is unsuitable, because on Linux it starts at the parent's maximum.
type memoryPeak struct{ bytes atomic.Uint64 }

func (p *memoryPeak) getMiB() float64 { return float64(p.bytes.Load()) / (1 << 20) }

// trackProcess samples the process until it exits.
func (p *memoryPeak) trackProcess(pid int) {
	proc, err := procfs.NewProc(pid)
	for err == nil {
		time.Sleep(50 * time.Millisecond)
		var status procfs.ProcStatus
		status, err = proc.NewStatus()
		p.bytes.Store(max(p.bytes.Load(), status.VmHWM))
	}
}

// printPeakMemory prints p and the memory limit that applies to every process.
func (b *bench) printPeakMemory(processName string, p *memoryPeak) {
	if mib := p.getMiB(); mib > 0 {
		b.printUpperBound("  peak memory of "+processName, mib, 512, "MiB")
	}
}

// resourceUsage is the duration and the peak memory of one command.
type resourceUsage struct {
	seconds    float64
	peakMemory *memoryPeak
}

// runCommand runs a command of the binary against the ledger. stdout may be nil.
func (l *ledger) runCommand(ctx context.Context, stdout io.Writer, args ...string) (resourceUsage, error) {
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, l.Binary, args...)
	cmd.Env = l.env
	cmd.Stdout, cmd.Stderr = stdout, &output
	if stdout == nil {
		cmd.Stdout = &output
	}
	start := time.Now()
	memory := new(memoryPeak)
	if err := cmd.Start(); err != nil {
		return resourceUsage{}, err
	}
	go memory.trackProcess(cmd.Process.Pid)
	if err := cmd.Wait(); err != nil {
		return resourceUsage{}, fmt.Errorf("%v: %w: %.2000s", args, err, bytes.TrimSpace(output.Bytes()))
	}
	return resourceUsage{time.Since(start).Seconds(), memory}, nil
}
