package redisx

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// versionTimeout bounds how long an unresponsive Redis delays the start.
const versionTimeout = 3 * time.Second

var errUnsupportedVersion = errors.New("hongbao requires Redis 6.2 or newer")

// CheckVersion fails only if a master reports a version older than 6.2. A server that is down, or
// that does not report its version, passes, because a node must start without Redis.
func CheckVersion(ctx context.Context, client redis.UniversalClient) error {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	err := ForEachMaster(ctx, client, func(_ string, master redis.UniversalClient) error {
		info := redis.NewInfoCmd(ctx, "info", "server")
		_ = master.Process(ctx, info) // after an error, the version is empty
		version := info.Item("Server", "redis_version")
		var major, minor int
		_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
		if err == nil && slices.Compare([]int{major, minor}, []int{6, 2}) < 0 {
			return fmt.Errorf("the server runs version %s: %w", version, errUnsupportedVersion)
		}
		return nil
	})
	if errors.Is(err, errUnsupportedVersion) {
		return err
	}
	return nil
}
