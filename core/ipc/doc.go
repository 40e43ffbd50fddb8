// Package ipc hands GPU memory to other processes without a copy.
//
// It has three layers. A [Conn] sends any shareable buffer with its ordering and its
// lifetime, and survives the peer's crash; most programs need nothing else. A [Ring]
// carries a stream of frames through fixed slots. Under both are descriptors, which a
// transport of one's own can carry, and with which ordering and lifetime are the user's duty.
//
// Whoever receives memory can read and write all that its handle opens: the whole pool of a
// pool buffer, and the whole allocation or chunks of any other. Apart from that, what a peer
// sends is not trusted.
//
// Errors match the kinds here and in package [github.com/cugo/cugo/core].
package ipc
