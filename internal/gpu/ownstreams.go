package gpu

import (
	"errors"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// CopyStreams is how many streams a device keeps for long copies with Go memory.
const CopyStreams = 8

// greenStreamsSince is the first driver that has cuGreenCtxStreamCreate.
const greenStreamsSince = 12050

// ownStreams are those that cugo uses for itself. Making a green context waits for every stream, and
// so does making some streams. So all are made when the device opens, before one can wait for a peer.
type ownStreams struct {
	freeStream  bindings.Stream // always idle; it takes the frees of memory that no stream uses any more
	copyStreams [CopyStreams]bindings.Stream
	greenStream bindings.Stream // see GreenStream
	noGreen     error           // why greenStream is an ordinary stream
}

func (d *Device) makeOwnStreams() error {
	all := []*bindings.Stream{&d.freeStream}
	for i := range d.copyStreams {
		all = append(all, &d.copyStreams[i])
	}
	if err := d.makeStreams(all); err != nil {
		return err
	}
	if d.greenStream, d.noGreen = d.newGreenStream(); d.noGreen == nil {
		return nil
	}
	return d.makeStreams(append(all, &d.greenStream))
}

// makeStreams fills in those that are zero. If it fails, it destroys them all.
func (d *Device) makeStreams(all []*bindings.Stream) (err error) {
	for i, stream := range all {
		if *stream != 0 {
			continue
		}
		if *stream, err = d.relaxed.StreamCreate(uint32(bindings.StreamNonBlocking)); err != nil {
			err = Wrap("make a stream", err)
			for _, made := range all[:i] {
				err = errors.Join(err, d.destroyStream(*made))
			}
			return err
		}
	}
	return nil
}

// newGreenStream makes a green context that has the whole device, and a stream in it.
func (d *Device) newGreenStream() (bindings.Stream, error) {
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
	if err != nil {
		return 0, Wrap(op, err)
	}
	stream, err := d.relaxed.GreenCtxStreamCreate(green, uint32(bindings.StreamNonBlocking), 0)
	if err != nil {
		return 0, errors.Join(Wrap(op, err), Wrap("destroy a green context", d.relaxed.GreenCtxDestroy(green)))
	}
	return stream, nil
}

// CopyStream is one of the device's CopyStreams.
func (d *Device) CopyStream(i int) bindings.Stream { return d.copyStreams[i] }

// GreenStream is one whose frees cuCtxSynchronize leaves pending, because it is in a green context.
// Where there is none it is an ordinary stream, with a warning unless the driver lacks the feature.
func (d *Device) GreenStream() bindings.Stream {
	if d.noGreen != nil && !errors.Is(d.noGreen, errs.ErrUnsupported) {
		go errs.Warn(errs.Hint(d.noGreen, "closing an imported pool's buffers is not safe beside another thread's cudaDeviceSynchronize"))
	}
	return d.greenStream
}
