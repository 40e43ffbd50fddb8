package share

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// These tests make raw driver calls, each kind in a process of its own. They log which overlaps the driver
// answers with ALREADY_MAPPED, and require that it gives no other error.

// tally counts the outcomes of calls.
type tally struct {
	sync.Mutex
	counts map[string]int
	others []error
}

func (c *tally) ok(call string, err error) bool {
	c.Lock()
	defer c.Unlock()
	if c.counts[fmt.Sprint(call, ": ", err)]++; err != nil && !errors.Is(err, bindings.ErrAlreadyMapped) {
		c.others = append(c.others, fmt.Errorf("%s: %w", call, err))
	}
	return err == nil
}

type overlapCase struct {
	Name         string
	Large, Small [2]ipc.LegacyDescriptor
	Pinned       ipc.BufferDescriptor
}

var overlapper = h.NewRole("overlapper", func(t *testing.T, parent *h.Parent) {
	var c overlapCase
	parent.Recv(&c)
	dev := h.Must(core.OpenDevice(0))(t)
	driver := h.Must(bindings.Load())(t).In(dev.Context())
	stream := h.Must(dev.NewStream())(t).Handle()
	n := &tally{counts: map[string]int{}}

	reopen := func(d ipc.LegacyDescriptor) func() {
		return func() {
			if ptr, err := driver.IPCOpenMemHandle(d.Handle, 1); n.ok("open", err) {
				n.ok("close", driver.IPCCloseMemHandle(ptr))
			}
		}
	}
	allocate := func() {
		if ptr, err := driver.MemAlloc(4 * h.MiB); n.ok("alloc", err) {
			n.ok("free", driver.MemFree(ptr))
		}
	}
	fromPool := func() {
		if ptr, err := driver.MemAllocAsync(4*h.MiB, stream); n.ok("pool alloc", err) {
			n.ok("pool free", errors.Join(driver.MemFreeAsync(ptr, stream), driver.StreamSynchronize(stream)))
		}
	}
	v, s := h.Must(memory.NewVirtual(dev, memory.VirtualOptions{}))(t), h.Must(dev.NewStream())(t)
	mapChunk := func() {
		if b, err := v.Alloc(s, 4*h.MiB); n.ok("map", err) {
			n.ok("unmap", b.Close())
		}
	}
	openTwice := func() {
		var ptrs [4]bindings.DevicePtr
		h.Together(t, len(ptrs), func(i int) error {
			if ptr, err := driver.IPCOpenMemHandle(c.Large[0].Handle, 1); n.ok("open", err) {
				ptrs[i] = ptr
			}
			return nil
		})
		for _, ptr := range ptrs {
			if ptr != 0 {
				n.ok("close", driver.IPCCloseMemHandle(ptr))
			}
		}
	}
	// sweep takes many addresses, so as to meet any that were left mapped.
	sweep := func(call string) {
		var held []bindings.DevicePtr
		for i := range 128 {
			if ptr, err := driver.MemAlloc(uint64(2+30*(i%2)) * h.MiB); n.ok(call, err) {
				held = append(held, ptr)
			}
		}
		for _, ptr := range held {
			n.ok("free", driver.MemFree(ptr))
		}
	}
	pinned := func(revoke string, ordered bool) func() {
		return func() {
			pool := h.Must(driver.MemPoolImportFromShareableHandle(parent.Files[0].Fd(), bindings.MemHandleTypePosixFileDescriptor, 0))(t)
			set := func(call string, flags bindings.MemAccessFlags) bool {
				return n.ok(call, driver.MemPoolSetAccess(pool, []bindings.MemAccessDesc{{Location: bindings.MemLocation{Type: bindings.MemLocationTypeDevice}, Flags: flags}}))
			}
			_ = set("grant", bindings.MemAccessFlagsProtReadWrite) || set("second grant", bindings.MemAccessFlagsProtReadWrite)
			if ptr, err := driver.MemPoolImportPointer(pool, c.Pinned.Data); n.ok("import", err) {
				if revoke == "before" {
					set("revoke", bindings.MemAccessFlagsProtNone)
				}
				if ordered {
					n.ok("free import", errors.Join(driver.MemFreeAsync(ptr, stream), driver.StreamSynchronize(stream)))
				} else {
					n.ok("free import", driver.MemFree(ptr))
				}
			}
			if revoke == "after" {
				set("revoke", bindings.MemAccessFlagsProtNone)
			}
			n.ok("destroy", driver.MemPoolDestroy(pool))
			sweep("alloc after destroy")
		}
	}
	work := map[string][]func(){
		"alone":                  {reopen(c.Large[0])},
		"opens of one handle":    {openTwice},
		"one handle":             {reopen(c.Large[0]), reopen(c.Large[0]), reopen(c.Large[0])},
		"two handles":            {reopen(c.Large[0]), reopen(c.Large[1])},
		"neighbouring handles":   {reopen(c.Small[0]), reopen(c.Small[1])},
		"plain allocation":       {reopen(c.Large[0]), allocate, allocate},
		"pool allocation":        {reopen(c.Large[0]), fromPool},
		"mapping":                {reopen(c.Large[0]), mapChunk, mapChunk},
		"pinned":                 {pinned("", false)},
		"pinned, ordered free":   {pinned("", true)},
		"pinned, revoked after":  {pinned("after", false)},
		"pinned, revoked before": {pinned("before", false)},
	}[c.Name]
	end := time.Now().Add(500 * time.Millisecond)
	h.Together(t, len(work), func(i int) error {
		for work[i](); h.OnGPU() && time.Now().Before(end); {
			work[i]()
		}
		return nil
	})
	sweep("alloc afterwards")
	if ptr, err := driver.IPCOpenMemHandle(c.Large[0].Handle, 1); n.ok("open afterwards", err) {
		n.ok("close", driver.IPCCloseMemHandle(ptr))
	}
	parent.Send(n.counts)
	require.Empty(t, n.others[:min(len(n.others), 3)])
})

func TestWhatTheDriverLeavesMapped(t *testing.T) {
	h.NeedGPU(t, "the faults of a real driver")
	e := begin(t)
	var c overlapCase
	for i := range 2 {
		c.Large[i] = h.Must(ipc.ExportLegacy(filled(e, memory.Plain(), 4*h.MiB, 1)))(t)
		c.Small[i] = h.Must(ipc.ExportLegacy(filled(e, memory.Plain(), 4*h.KiB, 1)))(t)
	}
	pool := pinnedPool(t, e)
	c.Pinned = h.Must(ipc.ExportBuffer(filled(e, pool, 4*h.KiB, 1)))(t)
	d := h.Own(ipc.ExportPool(pool))(t)
	for _, c.Name = range []string{
		"alone", "opens of one handle", "one handle", "two handles", "neighbouring handles", "plain allocation", "pool allocation", "mapping",
		"pinned", "pinned, ordered free", "pinned, revoked after", "pinned, revoked before",
	} {
		t.Run(c.Name, func(t *testing.T) {
			child := overlapper.Start(t, h.Files(fileOf(t, d.FD())))
			child.Send(c)
			var counts map[string]int
			child.Recv(&counts)
			t.Log(c.Name, counts)
		})
	}
}
