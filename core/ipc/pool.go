package ipc

import (
	"encoding/hex"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/pool"
	"github.com/cugo/cugo/internal/share"
	"github.com/cugo/cugo/internal/wire"
)

// PoolID is a shareable pool's random name, the same in every process. The zero PoolID is no name.
type PoolID [16]byte

// String gives the name in hexadecimal.
func (id PoolID) String() string { return hex.EncodeToString(id[:]) }

// PoolInfo is what travels beside a pool's file descriptor.
type PoolInfo struct {
	ID     PoolID    // may be zero, as for a pool of other code
	Device core.UUID // where a device pool is, or which device a pinned pool was made for
	Pinned bool      // the pool is in host memory
	Node   int       // a pinned pool's NUMA node, or -1 if that is unknown
}

// PoolDescriptor opens a pool to another process, and with it all of the pool's memory. It owns a
// file descriptor.
type PoolDescriptor struct{ owner owner }

func newPoolDescriptor(d wire.Descriptor) *PoolDescriptor {
	p := &PoolDescriptor{owner{d: d}}
	leak.Track(&p.owner, "pool descriptor")
	return p
}

func exportedPool(d wire.Descriptor, err error) (*PoolDescriptor, error) {
	if err != nil {
		return nil, err
	}
	return newPoolDescriptor(d), nil
}

// ExportPool describes a shareable pool (cuMemPoolExportToShareableHandle).
func ExportPool(pool *memory.Pool) (*PoolDescriptor, error) {
	p := enginePool(pool)
	if err := p.Enter(); err != nil {
		return nil, err
	}
	defer p.Leave()
	return exportedPool(describeOwn(p))
}

// NewPoolDescriptor rebuilds a descriptor from its parts. It duplicates fd, which stays the caller's.
func NewPoolDescriptor(fd int, info PoolInfo) (*PoolDescriptor, error) {
	if !info.Pinned {
		info.Node = -1
	}
	return exportedPool(share.DescribePool(fd, pool.Origin{ID: pool.ID(info.ID), Device: gpu.UUID(info.Device), Host: info.Pinned, Node: info.Node}))
}

func (p *PoolDescriptor) encode() (wire.Descriptor, error) { return gpu.OrZero(p).owner.duplicate() }

// FD returns the file descriptor, which stays the descriptor's, or -1 after Close.
func (p *PoolDescriptor) FD() int { return append(gpu.OrZero(p).owner.fds(), -1)[0] }

// Info returns the descriptor's other parts.
func (p *PoolDescriptor) Info() PoolInfo {
	d := &gpu.OrZero(p).owner.d
	return PoolInfo{d.Pool, d.Device, d.Host, d.Node}
}

// MarshalBinary refuses: a file descriptor means nothing as bytes.
func (p *PoolDescriptor) MarshalBinary() ([]byte, error) { return refuseMarshal() }

// MarshalJSON refuses: a file descriptor means nothing as text.
func (p *PoolDescriptor) MarshalJSON() ([]byte, error) { return refuseMarshal() }

// Close closes the file descriptor. Imports stay valid.
func (p *PoolDescriptor) Close() error {
	gpu.OrZero(p).owner.close()
	return nil
}

// Import opens the pool (cuMemPoolImportFromShareableHandle). All imports of a pool in a process share
// one handle, and each has its own Close.
func (p *PoolDescriptor) Import() (imported *ImportedPool, err error) {
	err = gpu.OrZero(p).owner.use(func(d wire.Descriptor) error {
		opened, err := share.ImportPool(d)
		if err == nil {
			imported = &ImportedPool{pool: opened}
			leak.Track(imported, "imported pool")
		}
		return err
	})
	return imported, err
}

// ImportedPool is another process's pool. It opens that pool's buffers, and cannot allocate.
type ImportedPool struct {
	gate gpu.Gate
	pool *pool.Pool
}

func (p *ImportedPool) enter() error {
	if p == nil || p.pool == nil {
		return errs.Missing("imported pool")
	}
	if !p.gate.Enter() {
		return errs.Closed("imported pool")
	}
	return nil
}

func (p *ImportedPool) leave() {
	if p.gate.Leave() {
		errs.Warn(p.pool.Drop())
	}
}

// Device returns the device that the pool is on, or that a pinned pool was imported through.
func (p *ImportedPool) Device() *core.Device {
	return (*core.Device)(gpu.OrZero(gpu.OrZero(p).pool).Device())
}

// Info describes the pool, with what the driver has added to the descriptor's account. Its ID is the Pool of
// the buffers that it opens.
func (p *ImportedPool) Info() PoolInfo {
	if p == nil || p.pool == nil {
		return PoolInfo{}
	}
	origin := p.pool.SharedOrigin()
	return PoolInfo{PoolID(origin.ID), core.UUID(origin.Device), origin.Host, origin.Node}
}

// Handle returns the CUmemoryPool, or 0 after Close.
func (p *ImportedPool) Handle() bindings.MemoryPool {
	if p.enter() != nil {
		return 0
	}
	defer p.leave()
	return p.pool.Handle()
}

// Import opens a buffer of the pool (cuMemPoolImportPointer). Imports of one buffer have one address,
// which is valid until the last of them is closed.
//
// It orders no work, and the driver does not stop the exporter from freeing the memory: the exporter
// must keep its buffer until this one is closed and [core.Device.Sync] has returned.
func (p *ImportedPool) Import(d BufferDescriptor) (*memory.Buffer, error) {
	if err := p.enter(); err != nil {
		return nil, err
	}
	defer p.leave()
	if _, err := d.encode(); err != nil {
		return nil, err
	}
	if id := PoolID(p.pool.SharedOrigin().ID); id != d.Pool && id != (PoolID{}) && d.Pool != (PoolID{}) {
		return nil, errs.Invalid("import a buffer: %w; it belongs to pool %v, and this is pool %v", bindings.ErrInvalidValue, d.Pool, id)
	}
	a, err := p.pool.ImportPointer(d.Data, d.Offset+d.Size)
	return opened(a, d.Offset, d.Size, err)
}

// Export describes the pool, to pass it on to a third process.
func (p *ImportedPool) Export() (*PoolDescriptor, error) {
	if err := p.enter(); err != nil {
		return nil, err
	}
	defer p.leave()
	return exportedPool(share.DescribePool(p.pool.FD(), p.pool.SharedOrigin()))
}

// Peers is as [memory.Pool.Peers]. An imported device pool starts with none.
func (p *ImportedPool) Peers() ([]*core.Device, error) {
	if err := p.enter(); err != nil {
		return nil, err
	}
	defer p.leave()
	return (*memory.Pool)(p.pool).Peers()
}

// SetPeers is as [memory.Pool.SetPeers]. It applies to every import of the pool in this process.
func (p *ImportedPool) SetPeers(peers ...*core.Device) error {
	if err := p.enter(); err != nil {
		return err
	}
	defer p.leave()
	return p.pool.SetPeers(retype[gpu.Device](peers))
}

// Close ends this import. Buffers that it opened stay valid.
func (p *ImportedPool) Close() error {
	leak.Untrack(p)
	if p == nil || p.pool == nil || !p.gate.Close() {
		return nil
	}
	return p.pool.Drop()
}

func enginePool(p *memory.Pool) *pool.Pool { return (*pool.Pool)(p) }

func describeOwn(p *pool.Pool) (wire.Descriptor, error) {
	if p.FD() < 0 {
		return wire.Descriptor{}, pool.NotShareable()
	}
	return share.DescribePool(p.FD(), p.Origin())
}
