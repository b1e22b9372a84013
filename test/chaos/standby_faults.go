package chaos

import (
	"errors"
	"fmt"
	"time"

	"github.com/hongbao-ledger/hongbao/test/pgcluster"
)

const (
	// commitTimeout is slightly longer than a node waits for a commit.
	commitTimeout = 5500 * time.Millisecond
	// standbyDetectionDelay is three of the intervals at which a node reads the server's state. A
	// node accepts a failover only if it has seen that the old primary had a synchronous standby.
	standbyDetectionDelay = 1500 * time.Millisecond
	// replayTimeout is how long a disconnected standby may take to apply the WAL that it has.
	replayTimeout = time.Minute
)

func (fi *faultInjection) getCluster() *pgcluster.Cluster { return fi.postgres[fi.database] }

// loseSynchronousStandby disconnects the synchronous standby and then reconnects it.
func loseSynchronousStandby(fi *faultInjection) error {
	standby, err := fi.getCluster().AddStandby(fi.ctx, pgcluster.Synchronous)
	if err != nil {
		return err
	}
	if err := fi.runWithoutStandby(standby); err != nil {
		return err
	}
	standby.ResumeReplication()
	fi.waitForNewClaims(fi.ctx, "after the synchronous standby has reconnected")
	return errors.Join(fi.getCluster().Primary().SetSynchronousStandbyNames(fi.ctx, ""), standby.Remove())
}

// failOverToSynchronousStandby promotes the synchronous standby, in half of the cases after the
// primary has made commits that the standby lacks. No acknowledged command may be lost, and no
// operator acts.
func failOverToSynchronousStandby(fi *faultInjection) error {
	standby, err := fi.getCluster().AddStandby(fi.ctx, pgcluster.Synchronous)
	if err != nil {
		return err
	}
	sleepContext(fi.ctx, standbyDetectionDelay)
	fi.waitForNewClaims(fi.ctx, "with a synchronous standby")
	if fi.random.IntN(2) == 0 {
		if err := fi.runWithoutStandby(standby); err != nil {
			return err
		}
	}
	if err := fi.getCluster().Primary().Crash(); err != nil {
		return err
	}
	fi.isolatePrimary(fi.database)
	if err := errors.Join(standby.Promote(fi.ctx), fi.replacePrimary(fi.database, standby)); err != nil {
		return err
	}
	fi.waitUntilNotHeld("a failover to the synchronous standby")
	return fi.retryStep(func() error { return fi.store.Check(fi.ctx) }) // reads the current epoch
}

// runWithoutStandby disconnects the synchronous standby, exposes unreplicated commits on the
// primary, and checks that nothing depends on them. It returns with the standby still disconnected.
func (fi *faultInjection) runWithoutStandby(standby *pgcluster.Server) error {
	crashStandby := fi.random.IntN(2) == 0
	if crashStandby {
		standby.DisconnectReplication()
		if err := standby.Crash(); err != nil {
			return err
		}
	} else {
		standby.PauseReplication()
	}
	if err := fi.exposeUnreplicatedCommits(); err != nil {
		return err
	}
	if crashStandby {
		if err := fi.retryStep(func() error { return standby.Start(fi.ctx) }); err != nil {
			return err
		}
	}
	return fi.checkReplicated(standby)
}

// exposeUnreplicatedCommits ends the waits for the standby in one of the ways that make a commit
// visible on the primary, and lets the clients retry until one gets a 503.
func (fi *faultInjection) exposeUnreplicatedCommits() error {
	primary := fi.getCluster().Primary()
	unavailableBefore := fi.recorder.unavailableCount.Load()
	switch fi.random.IntN(6) {
	case 0: // the node cancels its own wait
		sleepContext(fi.ctx, commitTimeout)
	case 1:
		sleepContext(fi.ctx, 300*time.Millisecond)
		if err := errors.Join(primary.Crash(), fi.retryStep(func() error { return primary.Start(fi.ctx) })); err != nil {
			return err
		}
	}
	signalFunction := pickRandom(fi.random, []string{"pg_cancel_backend", "pg_terminate_backend"})
	retryDeadline := time.Now().Add(1500 * time.Millisecond)
	fi.waitUntil(fi.ctx, checkDurability, func() error {
		if _, err := signalBackends(fi.ctx, primary, signalFunction, "wait_event = 'SyncRep'"); err != nil {
			return err
		}
		if time.Now().Before(retryDeadline) || fi.recorder.unavailableCount.Load() == unavailableBefore {
			return errors.New("no command gets a 503 with the synchronous standby down")
		}
		return nil
	})
	return nil
}

// checkReplicated checks that the disconnected standby has every position that a client or a read model has seen.
func (fi *faultInjection) checkReplicated(standby *pgcluster.Server) error {
	acknowledged := fi.recorder.getAcknowledgedPositions()
	projected, _ := fi.redis.readCursors(fi.ctx) // a concurrent Redis fault can hide some
	err := retryWithTimeout(fi.ctx, replayTimeout, func() error {
		heads, err := readHeads(fi.ctx, standby)
		if err != nil {
			return err
		}
		for shard, head := range heads {
			if max(acknowledged[shard], projected[shard].Position) > head.Position {
				return fmt.Errorf("shard %d is at position %d on the synchronous standby, but clients received position %d and Redis has %d",
					shard, head.Position, acknowledged[shard], projected[shard].Position)
			}
		}
		return nil
	})
	if err != nil && fi.ctx.Err() == nil {
		fi.report.recordViolation(checkDurability, "%v", err)
	}
	return fi.ctx.Err()
}
