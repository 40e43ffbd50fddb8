package soak

import (
	"errors"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// source is a kind of shareable memory.
type source struct {
	name string
	from memory.Resource
}

// openSources leaves out pinned pools and fabric handles where the machine lacks them.
func (n *node) openSources() {
	t, e := n.t, n.e
	pool := e.Pool(memory.PoolOptions{Shareable: true, Keep: memory.KeepAll})
	n.pools = append(n.pools, pool)
	n.cache = h.Own(memory.NewCache(pool, 4*h.MiB))(t)
	n.virtual = h.Must(memory.NewVirtual(e.Dev, memory.VirtualOptions{}))(t)
	n.sources = []source{
		{"pool", pool}, {"cache", n.cache}, {"fd", n.virtual}, {"grown", grown{n.virtual}}, {"legacy", memory.Plain()},
	}
	fabric, err := memory.NewVirtual(e.Dev, memory.VirtualOptions{Sharing: memory.ShareFabric})
	if !errors.Is(err, core.ErrUnsupported) {
		n.sources = append(n.sources, source{"fabric", h.Must(fabric, err)(t)})
	}
	if h.DriverVersion(t) < 12060 {
		return
	}
	pinned, err := memory.NewPinnedPool(e.Dev, memory.PinnedPoolOptions{Shareable: true, MaxSize: 256 * h.MiB, Keep: memory.KeepAll})
	if !errors.Is(err, core.ErrUnsupported) {
		n.pools = append(n.pools, e.Watch(pinned, err))
		n.sources = append(n.sources, source{"pinned", pinned})
	}
}

// grown allocates buffers that lie across two chunks.
type grown struct{ *memory.Virtual }

func (g grown) Alloc(s *core.Stream, size int) (*memory.Buffer, error) {
	first, err := g.Virtual.Alloc(s, size)
	if err != nil {
		return nil, err
	}
	both, err := g.Grow(first, first.Size()+size)
	if err != nil {
		return nil, errors.Join(err, first.Close())
	}
	view, err := both.View(first.Size()-size/8*4, size)
	return view, errors.Join(err, first.Close(), both.Close())
}
