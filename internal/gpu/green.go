package gpu

import (
	"errors"

	"github.com/cugo/cugo/bindings"
)

// greenStreamsSince is the first driver that has cuGreenCtxStreamCreate.
const greenStreamsSince = 12050

// newGreenContext makes one that has the whole device. The driver waits for every stream first, so
// this is done when the device is opened, before any stream can wait for a peer.
func (d *Device) newGreenContext() (bindings.GreenCtx, error) {
	if err := d.RequireVersion(greenStreamsSince, "a green context's stream"); err != nil {
		return 0, err
	}
	const op = "make a green context"
	all, err := d.relaxed.DeviceGetDevResource(d.handle, bindings.DevResourceTypeSm)
	if err != nil {
		return 0, Wrap(op, err)
	}
	desc, err := d.relaxed.DevResourceGenerateDesc([]bindings.DevResource{all})
	if err != nil {
		return 0, Wrap(op, err)
	}
	green, err := d.relaxed.GreenCtxCreate(desc, d.handle, uint32(bindings.GreenCtxDefaultStream))
	return green, Wrap(op, err)
}

// UnseenStream makes a stream whose frees cuCtxSynchronize leaves pending, because it is in a green
// context. Where there is none, it makes an ordinary stream. One call at a time.
func (d *Device) UnseenStream() (bindings.Stream, error) {
	const op, flags = "make a stream", uint32(bindings.StreamNonBlocking)
	if d.noGreen == nil {
		stream, err := d.relaxed.GreenCtxStreamCreate(d.green, flags, 0)
		if err = d.Wrap(op, err); !errors.Is(err, ErrUnsupported) {
			return stream, err
		}
	} else if !errors.Is(d.noGreen, ErrUnsupported) {
		go Warn(Hint(d.noGreen, "closing an imported pool's buffers is not safe beside another thread's cudaDeviceSynchronize"))
	}
	stream, err := d.relaxed.StreamCreate(flags)
	return stream, d.Wrap(op, err)
}
