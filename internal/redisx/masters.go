package redisx

import (
	"context"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// hashTagCount is how many numeric hash tags, {0} to {63}, the callers' keys use.
const hashTagCount = 64

// ForEachMaster calls visit concurrently with every master of a cluster that owns one of those hash tags. For any
// other kind of client, it calls visit once with the client itself and an empty address.
func ForEachMaster(ctx context.Context, client redis.UniversalClient, visit func(address string, master redis.UniversalClient) error) error {
	cluster, ok := client.(*redis.ClusterClient)
	if !ok {
		return visit("", client)
	}
	// After a failover the failed master stays in the cluster's list, with no slots, until it rejoins.
	return cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
		for tag := range hashTagCount {
			owner, err := cluster.MasterForKey(ctx, "{"+strconv.Itoa(tag)+"}")
			if err != nil {
				return err
			}
			if address := master.Options().Addr; owner.Options().Addr == address {
				return visit(address, master)
			}
		}
		return nil
	})
}
