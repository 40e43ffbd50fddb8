package memory

import (
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/cache"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// Cache is a [Resource] that keeps the closed buffers of another for reuse. On the stream that last
// used a buffer, that costs no driver call; another stream gets it only in stream order. A reused
// buffer keeps its export descriptor, and stays mapped in the processes that it was sent to.
//
// Sizes are rounded up by at most an eighth, or to 512 bytes, so that near ones share buffers. When
// any allocation runs out of memory, every cache is emptied and the allocation is tried again.
type Cache cache.Cache

func (c *Cache) impl() *cache.Cache { return (*cache.Cache)(c) }

// CacheStats are a cache's counters.
type CacheStats struct {
	Bytes  int // kept for reuse now
	Hits   int // allocations that reused a buffer
	Misses int // allocations that went to the resource
}

// NewCache wraps r, and keeps at most limit bytes of closed buffers, dropping the oldest first.
func NewCache(r Resource, limit int) (*Cache, error) {
	if r == nil {
		return nil, errs.Missing("resource")
	}
	if limit <= 0 {
		return nil, errs.Invalid("a cache's limit must be positive, not %d", limit)
	}
	return (*Cache)(cache.New(func(s *gpu.Stream, size int) (*gpu.Buffer, error) {
		b, err := r.Alloc((*core.Stream)(s), size)
		return b.impl(), err
	}, limit)), nil
}

// Alloc returns a buffer of exactly size bytes. On a capturing stream, and for sizes that are zero or
// above the limit, it is the resource's own Alloc.
func (c *Cache) Alloc(s *core.Stream, size int) (*Buffer, error) {
	return public(c.impl().Alloc((*gpu.Stream)(s), size))
}

// Trim closes kept buffers, oldest first, until at most keep bytes are left.
func (c *Cache) Trim(keep int) error {
	if err := checkKeep(keep); err != nil {
		return err
	}
	return c.impl().Trim(keep)
}

// Stats reads the cache's counters.
func (c *Cache) Stats() CacheStats { return CacheStats(c.impl().Stats()) }

// Close empties the cache. Its open buffers stay valid, and the resource is left open.
func (c *Cache) Close() error { return c.impl().Close() }
