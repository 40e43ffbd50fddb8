package memory

import (
	"context"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/vmm"
)

// ReservationOptions are the choices of [NewReservation].
type ReservationOptions struct {
	// Address, if not zero, is where the range must start. If the driver gives another, the error matches
	// [core.ErrOutOfMemory]. Driver 580 grants only free ranges whose address and size are multiples of 32 MiB.
	Address bindings.DevicePtr
	// Alignment, if not zero, is a power of two that the address is a multiple of.
	Alignment int
}

// Reservation is a range of addresses that outlives the memory in it (cuMemAddressReserve). Its buffers, and
// the graphs that were captured with them, stay valid while it is emptied and filled again. While it is empty,
// work on them fails with [core.ErrInvalid] and is not queued.
type Reservation vmm.Reservation

func (r *Reservation) impl() *vmm.Reservation { return (*vmm.Reservation)(r) }

// NewReservation reserves at least size bytes of addresses, for memory of dev. It starts empty.
func NewReservation(dev *core.Device, size int, opts ReservationOptions) (*Reservation, error) {
	r, err := vmm.Reserve((*gpu.Device)(dev), size, opts.Alignment, opts.Address)
	return (*Reservation)(r), err
}

// Ptr returns the first address, or 0 after Close.
func (r *Reservation) Ptr() bindings.DevicePtr {
	base, _ := r.impl().Range()
	return base
}

// Size returns the number of bytes, which is rounded up as that of a [Virtual]'s buffer is.
func (r *Reservation) Size() int {
	_, size := r.impl().Range()
	return size
}

// View returns a buffer over size bytes at offset. It and its own views take work whenever all of those bytes
// are mapped. It cannot be shared; share the buffer that was mapped.
func (r *Reservation) View(offset, size int) (*Buffer, error) {
	return public(r.impl().View(offset, size))
}

// Map makes the memory of b appear at the start of an empty reservation too, with no copy and with the same
// access (cuMemMap). b is device memory that starts a chunk: a buffer of a [Virtual], or one that was imported
// or received from such. It may be closed at once. Its memory, or its lease, is kept until the reservation is
// emptied. Map orders no work.
func (r *Reservation) Map(b *Buffer) error { return r.impl().Map(b.impl()) }

// Unmap refuses new work on the reservation's buffers, waits for the streams that used them, and unmaps the
// memory (cuMemUnmap). If ctx ends first, the memory stays and takes work again.
func (r *Reservation) Unmap(ctx context.Context) error { return r.impl().Unmap(ctx) }

// Close does not wait. The addresses, and any memory in them, are freed after the last buffer and its work.
func (r *Reservation) Close() error { return r.impl().Close() }
