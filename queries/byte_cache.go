package queries

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A byteCache is an LRU cache that is bounded by the total size of its values. It is safe for
// concurrent use.
type byteCache[K comparable, V any] struct {
	maxBytes int

	mu        sync.Mutex
	entries   *simplelru.LRU[K, sizedValue[V]]
	usedBytes int
}

type sizedValue[V any] struct {
	value     V
	byteCount int
}

func newByteCache[K comparable, V any](maxBytes int) *byteCache[K, V] {
	entries, _ := simplelru.NewLRU[K, sizedValue[V]](math.MaxInt, nil) // fails only for a size below 1
	return &byteCache[K, V]{maxBytes: maxBytes, entries: entries}
}

func (c *byteCache[K, V]) get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, found := c.entries.Get(key)
	return entry.value, found
}

// put stores value, then evicts the least recently used entries until the cache is within maxBytes.
func (c *byteCache[K, V]) put(key K, value V, byteCount int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	replaced, _ := c.entries.Peek(key)
	c.entries.Add(key, sizedValue[V]{value, byteCount})
	c.usedBytes += byteCount - replaced.byteCount
	for c.usedBytes > c.maxBytes {
		_, evicted, _ := c.entries.RemoveOldest()
		c.usedBytes -= evicted.byteCount
	}
}
