package queries

import (
	"encoding/json/v2"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

// localCacheTTL is how long a result from the log is reused while Redis is bypassed.
const localCacheTTL = time.Second

// Limits of the local caches, in bytes. Large packets have a cache of their own, so that they
// cannot evict the small ones.
const (
	accountCacheBytes     = 16 << 20
	smallPacketCacheBytes = 12 << 20
	largePacketCacheBytes = 16 << 20

	maxSmallSpecBytes = 2048
	// The overheads are what a cache entry takes besides its variable-length text.
	accountOverheadBytes = 384
	packetOverheadBytes  = 1280
)

// SetRedisBypass sets whether reads and grabs bypass Redis. During a bypass, packets and accounts are read
// from the log and cached for localCacheTTL.
func (r *Reader) SetRedisBypass(bypass bool) { r.bypassRedis.Store(bypass) }

// isReusable reports whether a result read from the log at requestedAt may be served from the local cache.
func (r *Reader) isReusable(requestedAt time.Time, shard int, token ConsistencyToken) bool {
	return r.bypassRedis.Load() && token[shard] == 0 && time.Since(requestedAt) < localCacheTTL
}

type cachedAccount struct {
	state       *domain.AccountState
	requestedAt time.Time
}

// A cachedPacket is the most recently decoded state of a packet. It is immutable.
type cachedPacket struct {
	state        *domain.PacketState
	countersJSON string // the JSON that state.Counters was decoded from
	specBytes    int
	requestedAt  time.Time // when the log was read; zero if the source was Redis
}

// A packetCache avoids repeated decoding of frequently read packets.
type packetCache struct {
	small, large *byteCache[domain.PacketID, *cachedPacket]
}

func (c packetCache) get(id domain.PacketID) *cachedPacket {
	if p, ok := c.small.get(id); ok {
		return p
	}
	p, _ := c.large.get(id)
	return p
}

func (c packetCache) put(p *cachedPacket) {
	cache := c.small
	if p.specBytes > maxSmallSpecBytes {
		cache = c.large
	}
	cache.put(p.state.Sent.Packet, p, packetOverheadBytes+p.specBytes)
}

// decode returns the packet with the given spec and counters JSON from Redis. It decodes only what differs
// from cached, which may be nil.
func (c packetCache) decode(cached *cachedPacket, sent, countersJSON string) (*cachedPacket, error) {
	if cached != nil && cached.countersJSON == countersJSON {
		return cached, nil
	}
	p := &cachedPacket{state: new(domain.PacketState), countersJSON: countersJSON}
	if cached != nil {
		p.state.Sent, p.specBytes = cached.state.Sent, cached.specBytes
	} else {
		if err := json.Unmarshal([]byte(sent), &p.state.Sent); err != nil {
			return nil, err
		}
		p.specBytes = p.state.Sent.EstimateBytes()
	}
	if err := json.Unmarshal([]byte(countersJSON), &p.state.Counters); err != nil {
		return nil, err
	}
	c.put(p)
	return p, nil
}
