package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/internal/schedule"
)

// Checkpoints configures the periodic signing of the log's heads. An empty Dir disables it.
type Checkpoints struct {
	KeyFile, Dir string
	Interval     time.Duration
}

func (c Checkpoints) validate() error {
	switch {
	case (c.KeyFile == "") != (c.Dir == ""):
		return errors.New("set both --checkpoint-key and --checkpoint-dir, or neither")
	case c.Dir != "" && c.Interval < time.Second:
		return errors.New("--checkpoint-every must be at least 1s")
	}
	return nil
}

func (n *Node) startCheckpoints(ctx context.Context) error {
	c := n.config.Checkpoints
	if c.Dir == "" {
		return nil
	}
	key, err := audit.ReadPrivateKey(c.KeyFile)
	if err != nil {
		return fmt.Errorf("--checkpoint-key: %w", err)
	}
	if err := os.MkdirAll(c.Dir, 0o755); err != nil {
		return fmt.Errorf("--checkpoint-dir: %w", err)
	}
	startWorkers(ctx, "checkpoints", n.Jobs.NewRunner(schedule.Job{
		Name: "checkpoint", Schedule: schedule.NewPeriodic(c.Interval), Timeout: time.Minute,
		Run: func(ctx context.Context, _ time.Time) error {
			checkpoint, err := audit.SignCheckpoint(ctx, n.Store, key)
			if err == nil {
				_, err = checkpoint.Save(c.Dir)
			}
			return err
		},
	}))
	return nil
}
