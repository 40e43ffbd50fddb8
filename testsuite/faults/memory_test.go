package faults

import (
	"errors"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func (r *rig) cache(from memory.Resource) *memory.Cache {
	return h.Own(memory.NewCache(from, 8*h.MiB))(r.t)
}

// stocked is a cache that keeps two buffers, which S used last.
func (r *rig) stocked() *memory.Cache {
	cache := r.cache(r.pool())
	first, second := r.filled(cache), r.filled(cache)
	require.NoError(r.t, errors.Join(first.Close(), second.Close()))
	return cache
}

// resources are named as the scenario of their Alloc is.
var resources = map[string]func(r *rig) memory.Resource{
	"memory.Pool.Alloc":        func(r *rig) memory.Resource { return r.pool() },
	"memory.Pool.Alloc pinned": func(r *rig) memory.Resource { return r.pinnedPool() },
	"memory.Pool.Alloc managed": func(r *rig) memory.Resource {
		return r.Watch(memory.NewManagedPool(r.Dev, memory.ManagedPoolOptions{}))
	},
	"memory.Plain":             func(*rig) memory.Resource { return memory.Plain() },
	"memory.Pinned":            func(*rig) memory.Resource { return memory.Pinned() },
	"memory.Managed":           func(*rig) memory.Resource { return memory.Managed() },
	"memory.Virtual.Alloc":     func(r *rig) memory.Resource { return r.virtual(memory.ShareFD) },
	"memory.GraphMemory.Alloc": func(r *rig) memory.Resource { return r.graphMemory() },
}

func resourceScenarios() scenarios {
	all := scenarios{}
	for name, resource := range resources {
		all[name] = func(r *rig) operation {
			from := resource(r)
			r.filled(from)
			return func() error { return r.made(from.Alloc(r.S, size)) }
		}
		all["memory.Buffer.Close idle, of "+name] = func(r *rig) operation {
			r.waits = true
			return r.filled(resource(r)).Close
		}
		all["memory.Buffer.Close busy, of "+name] = func(r *rig) operation {
			b := r.filled(resource(r))
			r.touch(r.Stream(), b)
			return b.Close
		}
	}
	return all
}

var poolScenarios = scenarios{
	"memory.Default": func(r *rig) operation { return func() error { return h.Err(memory.Default(r.Dev)) } },
	"memory.CurrentPool": func(r *rig) operation {
		pool := h.Must(memory.CurrentPool(r.Dev))(r.t)
		require.NoError(r.t, pool.SetPolicy(memory.PoolPolicy{ReuseAfterEvent: true, ReuseWhenDone: true, ReuseByWaiting: true}))
		return func() error { return h.Err(memory.CurrentPool(r.Dev)) }
	},
	"memory.NewPool": func(r *rig) operation {
		return func() error { return r.made(memory.NewPool(r.Dev, memory.PoolOptions{Shareable: true, Keep: h.MiB})) }
	},
	"memory.NewPinnedPool": func(r *rig) operation {
		return func() error {
			return r.made(memory.NewPinnedPool(r.Dev, memory.PinnedPoolOptions{Shareable: true, Keep: h.MiB}))
		}
	},
	"memory.NewManagedPool": func(r *rig) operation {
		return func() error { return r.made(memory.NewManagedPool(r.Dev, memory.ManagedPoolOptions{Keep: h.MiB})) }
	},
	"memory.Pool.Stats":      func(r *rig) operation { return get(r.pool().Stats) },
	"memory.Pool.ResetPeaks": func(r *rig) operation { return r.pool().ResetPeaks },
	"memory.Pool.Policy":     func(r *rig) operation { return get(r.pool().Policy) },
	"memory.Pool.SetPolicy": func(r *rig) operation {
		pool, want := r.pool(), memory.PoolPolicy{Keep: h.MiB}
		have := h.Must(pool.Policy())(r.t)
		r.unchanged = func() { require.Equal(r.t, have, h.Must(pool.Policy())(r.t)) }
		r.then(func() { require.Equal(r.t, want, h.Must(pool.Policy())(r.t)) })
		return func() error { return pool.SetPolicy(want) }
	},
	"memory.Pool.Trim": func(r *rig) operation {
		pool := r.pool()
		r.filled(pool)
		return func() error { return pool.Trim(0) }
	},
	"memory.Pool.Peers": func(r *rig) operation { return get(r.peered().Peers) },
	"memory.Pool.SetPeers": func(r *rig) operation {
		pool := r.pool()
		r.unchanged = func() { require.Empty(r.t, h.Must(pool.Peers())(r.t)) }
		r.then(func() { require.Equal(r.t, r.Devs[1:], h.Must(pool.Peers())(r.t)) })
		return func() error { return pool.SetPeers(r.Devs[1]) }
	},
	"memory.Pool.Close": func(r *rig) operation { return r.peered().Close },
	"memory.Buffer.Close the last of a closed pool": func(r *rig) operation {
		pool := r.peered()
		b := r.filled(pool)
		require.NoError(r.t, pool.Close())
		return b.Close
	},

	"memory.NewGraphMemory":         func(r *rig) operation { return func() error { return h.Err(memory.NewGraphMemory(r.Dev)) } },
	"memory.GraphMemory.Stats":      func(r *rig) operation { return get(r.graphMemory().Stats) },
	"memory.GraphMemory.ResetPeaks": func(r *rig) operation { return r.graphMemory().ResetPeaks },
	"memory.GraphMemory.Trim":       func(r *rig) operation { return r.graphMemory().Trim },

	"memory.Cache.Alloc": func(r *rig) operation {
		cache := r.cache(r.pool())
		return func() error { return r.made(cache.Alloc(r.S, size)) }
	},
	"memory.Cache.Alloc of an idle stream's buffer": func(r *rig) operation {
		cache, s := r.stocked(), r.Stream()
		r.unchanged = func() { require.Equal(r.t, 2*size, cache.Stats().Bytes) }
		return func() error { return r.made(cache.Alloc(s, size)) }
	},
	"memory.Cache.Alloc on a wrapped stream": func(r *rig) operation {
		cache, s := r.cache(r.pool()), r.wrapped()
		return func() error { return r.made(cache.Alloc(s, size)) }
	},
	"memory.Cache.Trim": func(r *rig) operation {
		cache := r.stocked()
		return func() error { return cache.Trim(0) }
	},
	"memory.Cache.Close": func(r *rig) operation { return r.stocked().Close },
	"memory.Buffer.Close busy, into a cache": func(r *rig) operation {
		b := r.filled(r.cache(r.pool()))
		r.touch(r.Stream(), b)
		return b.Close
	},
}

func (r *rig) peered() *memory.Pool {
	pool := r.pool()
	require.NoError(r.t, pool.SetPeers(r.Devs[1]))
	return pool
}

var virtualScenarios = scenarios{
	"memory.NewVirtual": func(r *rig) operation {
		opts := memory.VirtualOptions{Location: memory.OnNode(0), Grant: memory.Grant{Peers: r.Devs[1:]}}
		return func() error { return h.Err(memory.NewVirtual(r.Dev, opts)) }
	},
	"memory.NewVirtual that probes for fabric": func(r *rig) operation {
		return func() error {
			v, err := memory.NewVirtual(r.Dev, memory.VirtualOptions{Sharing: memory.ShareAuto, RDMA: true})
			if err == nil {
				assert.Equal(r.t, memory.ShareFabric, v.Sharing())
			}
			return err
		}
	},
	"memory.Virtual.Grow": func(r *rig) operation {
		v := r.virtual(memory.ShareFD)
		b := r.filled(v)
		return func() error { return r.madeWhole(v.Grow(b, b.Size()+1)) }
	},
	"memory.Virtual.Grow to other addresses": func(r *rig) operation {
		v := r.virtual(memory.ShareFD)
		b := r.filled(v)
		h.Own(v.Grow(b, b.Size()+1))(r.t) // takes those after b
		return func() error { return r.madeWhole(v.Grow(b, b.Size()+1)) }
	},
	"memory.Virtual.GrowWith": func(r *rig) operation {
		v, grant := r.virtual(memory.ShareFD), memory.Grant{Peers: []*core.Device{r.Devs[1]}}
		b := r.filled(v)
		h.Own(v.Grow(b, b.Size()+1))(r.t)
		return func() error { return r.madeWhole(v.GrowWith(b, b.Size()+1, grant)) }
	},
	"memory.Buffer.Close grown": func(r *rig) operation { return r.twoChunks(memory.ShareFD).Close },
}

var bufferScenarios = scenarios{
	"memory.Make": func(r *rig) operation {
		v := r.virtual(memory.ShareFD)
		return func() error { return r.made(memory.Make[uint32](r.S, v, words)) }
	},
	"memory.Wrap": func(r *rig) operation {
		b, releases := r.filled(memory.Plain()), 0
		r.t.Cleanup(func() { r.Sync(); assert.Equal(r.t, 1, releases) })
		return func() error {
			return r.madeWhole(memory.Wrap(r.Dev, b.Ptr(), size, func() error { releases++; return nil }))
		}
	},
	"memory.Buffer.Use": func(r *rig) operation {
		b, s := r.filled(r.peered()), h.Own(r.Devs[1].NewStream())(r.t)
		return func() error { return b.Use(s) }
	},
}
