package commands

import (
	"cmp"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// maxCacheEntries exceeds the number of entries that one batch can use, so no entry is evicted while in use.
const maxCacheEntries = 12 * (maxForegroundPerBatch + maxBackgroundPerBatch)

// Packet specs above largeSpecThresholdBytes count against maxLargeSpecBytes. maxCacheEntries bounds the smaller
// ones.
const (
	largeSpecThresholdBytes = 512
	maxLargeSpecBytes       = 8 << 20
)

// deduplicationWindow is how long "Idempotency-Key: auto" treats an equal request as a retry.
const deduplicationWindow = 5 * time.Minute

// A cache holds a committer's recently used streams and business keys. It is valid for one head per shard. If
// another writer has advanced a head, committer.catchUp applies that writer's events.
type cache struct {
	entries   *simplelru.LRU[string, *cacheEntry]
	heads     [domain.Shards]eventstore.Cursor
	epochs    [domain.Shards]uint64
	loadRound uint64
	// hasPackets marks the shards on which a packet was cached. A packet's entry is used by many commands, and is
	// worth catching up for. An account's is rarely used again before another writer has changed it.
	hasPackets [domain.Shards]bool

	// writtenKeys contains every claim key that was first written after the shard's position in filterStartPositions.
	writtenKeys          *keyBloomFilter
	filterStartPositions [domain.Shards]int64

	largeEntries []largeEntry // oldest first
	largeBytes   int
}

// A largeEntry identifies a cache entry that holds a large packet spec.
type largeEntry struct {
	name      string
	byteCount int
}

// A cacheEntry is the cached state of one stream or the history of one business key.
type cacheEntry struct {
	name      string
	shard     int
	epoch     uint64 // the entry is valid while this equals its shard's epoch
	loadRound uint64 // the last load round that requested the entry
	err       error  // set if its events cannot be decoded

	version       int64
	account       *domain.Account
	packet        *domain.Packet // nil if there is no such packet
	firstPosition int64          // the position of the packet's first event
	history       domain.History
	secret        []byte // the secret of the packet that was sent under the key
}

// commandEntries are the cache entries that a command requires.
type commandEntries struct{ account, packet, stream, key, quotedKey *cacheEntry }

func (entries commandEntries) firstErr() error {
	for _, e := range [...]*cacheEntry{entries.account, entries.packet, entries.stream, entries.key, entries.quotedKey} {
		if e != nil && e.err != nil {
			return e.err
		}
	}
	return nil
}

// A loadRequest is a database read, with the entries and commands that depend on its result.
type loadRequest struct {
	eventstore.Load
	accounts, packets, streams, keys []*cacheEntry
	fingerprinted                    []*command
}

func newCache() *cache {
	entries, _ := simplelru.NewLRU[string, *cacheEntry](maxCacheEntries, nil) // fails only for a size below 1
	c := &cache{entries: entries, writtenKeys: new(keyBloomFilter)}
	c.invalidateAll()
	return c
}

// validateHead invalidates the shard's entries if head, which was read under the lock, is not the cached head.
func (c *cache) validateHead(shard int, head eventstore.Cursor) (invalidated bool) {
	invalidated = c.heads[shard] != head
	if invalidated {
		c.epochs[shard]++
		c.hasPackets[shard] = false
		c.heads[shard] = head
		c.filterStartPositions[shard] = head.Position
	}
	return invalidated
}

// advanceHead records a head that this committer has committed.
func (c *cache) advanceHead(shard int, head eventstore.Cursor) { c.heads[shard] = head }

// enforceLimits evicts large entries and resets the Bloom filter if it is full. It must run between batches, when
// every key in the filter is at or before its shard's head.
func (c *cache) enforceLimits() {
	c.evictLargeEntries()
	if c.writtenKeys.keyCount >= keyFilterCapacity {
		*c.writtenKeys = keyBloomFilter{}
		for shard, head := range c.heads {
			c.filterStartPositions[shard] = head.Position
		}
	}
}

// invalidateAll invalidates every entry, because decisions that were not committed may have modified them.
func (c *cache) invalidateAll() {
	c.evictLargeEntries()
	for shard := range c.epochs {
		c.epochs[shard]++
	}
}

// trackSpecSize counts spec, which e holds, against maxLargeSpecBytes.
func (c *cache) trackSpecSize(e *cacheEntry, spec *domain.PacketSpec) {
	if byteCount := spec.EstimateBytes(); byteCount > largeSpecThresholdBytes {
		c.largeEntries = append(c.largeEntries, largeEntry{e.name, byteCount})
		c.largeBytes += byteCount
	}
}

// evictLargeEntries enforces maxLargeSpecBytes. It must run between batches, when no entry is in use.
func (c *cache) evictLargeEntries() {
	for c.largeBytes > maxLargeSpecBytes {
		c.entries.Remove(c.largeEntries[0].name)
		c.largeBytes -= c.largeEntries[0].byteCount
		c.largeEntries = c.largeEntries[1:]
	}
}

// invalidate relies on epochs starting at 1.
func (e *cacheEntry) invalidate() { e.epoch = 0 }

func (c *cache) isValid(e *cacheEntry) bool { return e.epoch == c.epochs[e.shard] }

func (c *cache) getOrCreateEntry(name string, shard int) *cacheEntry {
	e, ok := c.entries.Get(name)
	if !ok {
		e = &cacheEntry{name: name, shard: shard}
		c.entries.Add(name, e)
	}
	return e
}

// findMissing assigns each command its cache entries, and returns a request for those that are not valid.
func (c *cache) findMissing(batch []*command) *loadRequest {
	c.loadRound++
	request := &loadRequest{}
	addIfMissing := func(e *cacheEntry, pending *[]*cacheEntry, lists ...*[]string) {
		if e != nil && !c.isValid(e) && e.loadRound != c.loadRound {
			e.loadRound = c.loadRound
			*pending = append(*pending, e)
			for _, names := range lists {
				*names = append(*names, e.name)
			}
		}
	}
	for _, cmd := range batch {
		c.resolveEntries(cmd)
		addIfMissing(cmd.entries.account, &request.accounts, &request.Last)
		addIfMissing(cmd.entries.packet, &request.packets, &request.Last, &request.First)
		addIfMissing(cmd.entries.stream, &request.streams, &request.Last)
		addIfMissing(cmd.entries.key, &request.keys, &request.Keys)
		addIfMissing(cmd.entries.quotedKey, &request.keys, &request.Keys)
		if cmd.fingerprint != nil && cmd.key == "" {
			request.Fingerprints = append(request.Fingerprints, cmd.fingerprint[:])
			request.fingerprinted = append(request.fingerprinted, cmd)
		}
	}
	return request
}

func (c *cache) resolveEntries(cmd *command) {
	entries := &cmd.entries
	if entries.packet == nil && cmd.packet != "" {
		entries.packet = c.getOrCreateEntry(eventstore.FormatPacketStream(cmd.packet), cmd.shard)
	}
	if cmd.needsSender && entries.packet.packet != nil && c.isValid(entries.packet) {
		cmd.user = entries.packet.packet.State().Sent.Sender
	}
	if entries.account == nil && cmd.user != "" {
		entries.account = c.getOrCreateEntry(eventstore.FormatAccountStream(cmd.user), cmd.shard)
	}
	if entries.stream == nil && cmd.stream != "" {
		entries.stream = c.getOrCreateEntry(cmd.stream, cmd.shard)
	}
	if entries.key == nil && cmd.key != "" {
		entries.key = c.getOrCreateEntry(cmd.key, cmd.shard)
	}
	if entries.quotedKey == nil && cmd.request != nil && cmd.request.quotedKey != "" {
		entries.quotedKey = c.getOrCreateEntry(cmd.request.quotedKey, cmd.shard)
	}
	// A claim's events follow its packet's first event. If this committer has seen every event since then, a
	// key that is not in the Bloom filter is new, and needs no database lookup.
	if p, k := entries.packet, entries.key; p != nil && k != nil && !c.isValid(k) && k.loadRound != c.loadRound &&
		c.isValid(p) && p.firstPosition > c.filterStartPositions[p.shard] && !c.writtenKeys.mayContain(k.name) {
		c.resetEntry(k)
	}
}

// resetEntry makes e a valid entry for a stream or key without events.
func (c *cache) resetEntry(e *cacheEntry) {
	*e = cacheEntry{name: e.name, shard: e.shard, epoch: c.epochs[e.shard]}
}

// storeResults populates the entries from a request that was executed under the shards' locks.
func (c *cache) storeResults(request *loadRequest, now func(shard int) time.Time) {
	resetFromLastEvent := func(e *cacheEntry) (last *eventstore.Event) {
		c.resetEntry(e)
		last = request.LastByStream[e.name]
		if last != nil {
			e.version = last.Version
		}
		if last != nil && last.Shard != e.shard { // the audit verifies only the shards that the database holds
			e.err = fmt.Errorf("stream %s has an event on shard %d, but belongs to shard %d", e.name, last.Shard, e.shard)
			return nil
		}
		return last
	}
	for _, e := range request.streams {
		resetFromLastEvent(e)
	}
	for _, e := range request.accounts {
		var state domain.AccountState
		if last := resetFromLastEvent(e); last != nil {
			e.err = last.DecodeState(&state)
		}
		e.account = domain.NewAccount(domain.UserID(e.name[len(eventstore.AccountPrefix):]), state)
	}
	for _, e := range request.packets {
		if last := resetFromLastEvent(e); last != nil {
			e.packet, e.err = eventstore.DecodePacket(request.FirstByStream[e.name], last)
			if e.err == nil {
				c.hasPackets[e.shard] = true
				e.firstPosition = request.FirstByStream[e.name].Position
				c.trackSpecSize(e, &e.packet.State().Sent.PacketSpec)
			}
		}
	}
	for _, e := range request.keys {
		resetFromLastEvent(e)
		if events := request.EventsByKey[e.name]; len(events) > 0 {
			e.history, e.err = eventstore.DecodeHistory(events)
			e.secret = events[0].Secret
		}
		if len(e.secret) > 0 {
			sent, _ := domain.FindEvent[domain.PacketSent](e.history)
			c.trackSpecSize(e, &sent.PacketSpec)
		}
	}
	// Commands with equal fingerprints in one batch share a key, so that all but the first are replays.
	newKeys := map[eventstore.Hash]string{}
	for _, cmd := range request.fingerprinted {
		if fingerprint, ok := request.FingerprintByHash[*cmd.fingerprint]; ok && now(cmd.shard).Sub(fingerprint.At) < deduplicationWindow {
			cmd.key = fingerprint.Key
			continue
		}
		cmd.key = cmp.Or(newKeys[*cmd.fingerprint], "auto/"+uuid.NewString())
		newKeys[*cmd.fingerprint] = cmd.key
	}
}
