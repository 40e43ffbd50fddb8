package ring

import (
	"errors"

	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/wire"
)

// slots are a ring's buffers, made once. Each has a record of its own, which knows the streams that used
// that slot, and which keeps the ring's memory.
type slots []*gpu.Buffer

// newSlots cuts whole, which the caller still closes, into slots.
func newSlots(s *gpu.Stream, whole *gpu.Buffer, geometry wire.Ring, traits gpu.Traits, dep gpu.Dependency) (slots, error) {
	var all slots
	for i := range geometry.Slots {
		view, err := whole.View(i*geometry.Stride, geometry.SlotSize)
		if err != nil {
			return nil, errors.Join(err, all.drop())
		}
		leak.Untrack(view)
		a := new(gpu.Alloc)
		a.InitOver(view, traits, slotBacking{view}, s)
		a.SetDependency(dep)
		all = append(all, a.Borrowed(0, geometry.SlotSize))
	}
	return all, nil
}

type slotBacking struct{ view *gpu.Buffer }

// Free implements gpu.Backing.
func (b slotBacking) Free(a *gpu.Alloc) error {
	a.PassStreams(b.view.Alloc())
	return b.view.Close()
}

func (all slots) index(frame uint64) int { return int(frame % uint64(len(all))) }

func (all slots) of(frame uint64) *gpu.Buffer { return all[all.index(frame)] }

// onHost reports whether the CPU may touch the slots, which stream order does not hold back.
func (all slots) onHost() bool { return all[0].Traits()&gpu.Host != 0 }

func (all slots) drop() (err error) {
	for _, b := range all {
		err = errors.Join(err, b.Drop())
	}
	return err
}
