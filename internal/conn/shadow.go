package conn

import (
	"github.com/cugo/cugo/internal/counter"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// A counter page's shadow is offered in a way that a peer which knows nothing of shadows survives: as a
// region of a device that does not exist, which is recalled at once and which no message uses. The offer
// is for the PAGE or the invitation that follows.

var shadowDevice = [16]byte([]byte("cugo counters v1"))

// offerShadow takes over fd, unless it is negative.
func (c *Conn) offerShadow(fd int) {
	if fd < 0 {
		return
	}
	o := &c.out
	o.lastID++
	o.offers[o.lastID] = struct{}{}
	offer := wire.Descriptor{Kind: wire.KindFD, Device: shadowDevice, Sizes: []int{counter.ShadowSize}, FDs: []int{fd}}
	c.socket.Queue((&wire.Define{ID: o.lastID, Descriptor: offer}).Frame())
	c.socket.Queue(wire.Recall{ID: o.lastID}.Frame())
}

// noteOffer takes the fd out of a definition that offers a shadow.
func (in *borrower) noteOffer(d *wire.Descriptor) {
	if d.Kind == wire.KindFD && d.Device == shadowDevice && len(d.FDs) == 1 {
		sys.Close(in.takeOffer())
		in.offer, d.FDs[0] = d.FDs[0], -1
	}
}

// takeOffer returns the fd of the shadow that was last offered, or -1.
func (in *borrower) takeOffer() (fd int) {
	fd, in.offer = in.offer, -1
	return fd
}
