package conn

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/pool"
	"github.com/cugo/cugo/internal/share"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/vmm"
	"github.com/cugo/cugo/internal/wire"
)

// definition is a pool or a region of the peer. It is imported when a message first needs it, and stays so
// until it is recalled and unused.
type definition struct {
	*wire.Define
	conn      *Conn
	parent    *definition // the pool of a pool buffer
	bodyBytes int

	// Under the connection's lock:
	users    int // leases of a region, regions of a pool
	recalled bool

	// Under importing while it has users:
	importing sync.Mutex
	pool      *pool.Pool
	buffer    *gpu.Buffer
	imported  atomic.Bool                   // pool or buffer is set
	granted   atomic.Pointer[[]*gpu.Device] // the connection's list, once those devices have access
}

func (d *definition) isPool() bool { return d.Descriptor.Kind == wire.KindPool }

func (d *definition) isLegacy() bool { return d.Descriptor.Kind == wire.KindLegacy }

// legacyClosing learns of the end of one attempt to open a definition's legacy handle.
type legacyClosing struct {
	*definition
	opened bool
}

// Awaited implements legacy.Closing. A peer that has left waits for no DROPPED.
func (l *legacyClosing) Awaited() bool { return !l.conn.peerLeft.Load() }

// Closed implements legacy.Closing.
func (l *legacyClosing) Closed() {
	if l.opened {
		l.conn.update(func() { l.conn.disposed(l.definition) })
	}
}

func (c *Conn) onDefine(define *wire.Define, bodyBytes int) error {
	in := &c.in
	d := &definition{Define: define, conn: c, parent: in.defined[define.Pool], bodyBytes: bodyBytes}
	switch kind := define.Descriptor.Kind; {
	case define.ID <= in.lastID:
		return fmt.Errorf("definition %d came after definition %d", define.ID, in.lastID)
	case in.definitions >= wire.MaxDefinitions || in.defineBytes+bodyBytes > wire.MaxDefineBytes:
		return fmt.Errorf("it made more than %d definitions, or %d bytes of them", wire.MaxDefinitions, wire.MaxDefineBytes)
	case kind == wire.KindEvent:
		return errors.New("an event is neither a pool nor a region")
	case kind == wire.KindPoolBuffer && (d.parent == nil || !d.parent.isPool()), kind != wire.KindPoolBuffer && define.Pool != 0:
		return fmt.Errorf("a definition of kind %v cannot be in pool %d", kind, define.Pool)
	}
	if d.parent != nil {
		d.parent.users++
	}
	if !d.isPool() {
		in.regions++
	}
	if d.isLegacy() {
		in.legacy++
	}
	in.noteOffer(&define.Descriptor)
	in.lastID, in.defined[define.ID] = define.ID, d
	in.definitions++
	in.defineBytes += bodyBytes
	return nil
}

func (c *Conn) onRecall(recall wire.Recall) error {
	d := c.in.defined[recall.ID]
	if d == nil {
		return fmt.Errorf("it recalled %d, which is not defined", recall.ID)
	}
	c.recall(d)
	return nil
}

func (c *Conn) recall(d *definition) {
	delete(c.in.defined, d.ID)
	d.recalled = true
	d.users++
	c.releaseDefinition(d)
}

// forgetDefinitions treats all that the peer has defined as recalled.
func (c *Conn) forgetDefinitions() {
	for _, d := range c.in.defined {
		c.recall(d)
	}
}

// releaseDefinition drops a user, and unmaps a recalled definition after its last.
func (c *Conn) releaseDefinition(d *definition) {
	if d.users--; d.users > 0 || !d.recalled {
		return
	}
	sys.Close(d.Descriptor.FDs...)
	switch {
	case d.pool != nil:
		d.pool.Device().Later(d.pool.Drop)
		c.disposed(d)
	case d.buffer == nil:
		c.disposed(d)
	case d.isLegacy(): // closing it waits for the device, and ends in legacyClosing.Closed
		d.buffer.Alloc().Device().Later(d.buffer.Drop)
	default:
		d.buffer.Alloc().Device().Later(func() error {
			defer c.update(func() { c.disposed(d) })
			return d.buffer.Drop()
		})
	}
}

// disposed answers the RECALL of a region that is no longer mapped.
func (c *Conn) disposed(d *definition) {
	c.in.definitions--
	c.in.defineBytes -= d.bodyBytes
	if d.isPool() {
		return
	}
	if c.in.regions--; d.isLegacy() {
		c.in.legacy--
	}
	c.socket.Queue(wire.Dropped{ID: d.ID}.Frame())
	if d.parent != nil {
		c.releaseDefinition(d.parent)
	}
	c.finishIfNothingLent()
}

// checkArrived refuses fds that were lost on the way.
func checkArrived(fds []int) error {
	if slices.Contains(fds, -1) {
		return errs.Errorf(syscall.EMFILE, "a message's file descriptors were dropped on arrival, at %s", sys.DescribeFileLimit())
	}
	return nil
}

// open imports the definition, once. dev is for host memory whose own device is hidden.
func (d *definition) open(dev *gpu.Device) error {
	d.importing.Lock()
	defer d.importing.Unlock()
	if d.pool != nil || d.buffer != nil {
		return nil
	}
	desc := d.Descriptor
	if err := checkArrived(desc.FDs); err != nil {
		return err
	}
	var a *gpu.Alloc
	var err error
	switch desc.Kind {
	case wire.KindPool:
		d.pool, err = share.ImportPool(desc)
	case wire.KindPoolBuffer:
		if err = d.parent.open(dev); err == nil {
			a, err = d.parent.pool.ImportPointer(desc.Handle, desc.Offset+desc.Size)
		}
	case wire.KindLegacy:
		closing := &legacyClosing{definition: d}
		if a, err = share.ImportLegacy(desc, closing); err == nil {
			closing.opened = true
		}
		desc.Offset = 0 // the record starts there
	default:
		a, err = share.ImportVirtual(desc, vmm.ImportOptions{Fallback: dev, ReadOnly: d.ReadOnly})
	}
	if err != nil {
		return err
	}
	sys.Close(desc.FDs...)
	if d.Descriptor.FDs = nil; a != nil {
		d.buffer = a.Borrowed(desc.Offset, desc.Size)
	}
	d.imported.Store(true)
	return nil
}
