package memory

import (
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
)

// GraphMemory is the [Resource] whose allocations a capture records (cuMemAllocAsync). On any
// other stream it allocates from the device's current pool, so that one function can run
// directly or be captured. Its buffers cannot be shared, and it needs no closing.
//
// Closing a buffer during its capture records the free. One that is left open has memory from
// the graph's launch on, and must be closed before the next launch unless the graph was
// instantiated with AutoFree.
type GraphMemory struct{ dev *gpu.Device }

// NewGraphMemory returns a device's graph memory.
func NewGraphMemory(dev *core.Device) (*GraphMemory, error) {
	d := (*gpu.Device)(dev)
	if err := requirePools(d); err != nil {
		return nil, err
	}
	return &GraphMemory{d}, nil
}

func (g *GraphMemory) device() (*gpu.Device, error) {
	if g == nil || g.dev == nil {
		return nil, errs.Missing("graph memory")
	}
	return g.dev, nil
}

// Alloc allocates in the order of s, or records that.
func (g *GraphMemory) Alloc(s *core.Stream, size int) (*Buffer, error) {
	stream := (*gpu.Stream)(s)
	d, err := g.device()
	if err != nil {
		return nil, err
	}
	if err := gpu.CheckSize(size); err != nil {
		return nil, err
	}
	if s.Capturing() {
		err = stream.Enter()
	} else {
		err = stream.EnterLive("allocate for a graph of other code")
	}
	if err != nil {
		return nil, err
	}
	defer stream.Leave()
	if err := mem.OnDevice(d, stream); err != nil {
		return nil, err
	}
	if size == 0 {
		return (*Buffer)(gpu.Empty(d, 0)), nil
	}
	ptr, err := mem.Allocate(d, "graph memory", size, func() (bindings.DevicePtr, error) {
		return d.Driver().MemAllocAsync(uint64(size), stream.Handle())
	})
	if err != nil {
		return nil, err
	}
	if capture := stream.Capture(); capture != nil {
		return (*Buffer)(capture.NewBuffer(stream, ptr, size)), nil
	}
	return (*Buffer)(gpu.NewBuffer(d, ptr, size, 0, uncaptured{}, stream)), nil
}

// uncaptured is the Backing of graph memory that no capture recorded.
type uncaptured struct{}

func (uncaptured) Free(a *gpu.Alloc) error { return mem.FreeOrdered(a, func() error { return nil }) }

// Stats reads the device's counters of memory in graphs (cuDeviceGetGraphMemAttribute). A graph
// goes on holding what it has freed, until [GraphMemory.Trim].
func (g *GraphMemory) Stats() (Stats, error) {
	d, err := g.device()
	if err != nil {
		return Stats{}, err
	}
	d.FlushReleases()
	stats := new(Stats)
	for attr, value := range map[bindings.GraphMemAttribute]*int{
		bindings.GraphMemAttrUsedMemCurrent: &stats.Used, bindings.GraphMemAttrReservedMemCurrent: &stats.Reserved,
		bindings.GraphMemAttrUsedMemHigh: &stats.UsedPeak, bindings.GraphMemAttrReservedMemHigh: &stats.ReservedPeak,
	} {
		if err := d.Driver().DeviceGetGraphMemAttribute(d.Handle(), attr, unsafe.Pointer(value)); err != nil {
			return Stats{}, d.Wrap("read "+attr.String(), err)
		}
	}
	return *stats, nil
}

// ResetPeaks starts both peaks of [Stats] afresh.
func (g *GraphMemory) ResetPeaks() error {
	d, err := g.device()
	if err != nil {
		return err
	}
	for _, attr := range []bindings.GraphMemAttribute{bindings.GraphMemAttrUsedMemHigh, bindings.GraphMemAttrReservedMemHigh} {
		if err := d.Driver().DeviceSetGraphMemAttribute(d.Handle(), attr, unsafe.Pointer(new(uint64))); err != nil {
			return d.Wrap("reset "+attr.String(), err)
		}
	}
	return nil
}

// Trim gives back the memory of graphs that are not running (cuDeviceGraphMemTrim).
func (g *GraphMemory) Trim() error {
	d, err := g.device()
	if err != nil {
		return err
	}
	if err := d.Reclaim(); err != nil {
		return err
	}
	return d.Wrap("trim graph memory", d.Driver().DeviceGraphMemTrim(d.Handle()))
}
