package ipc

import (
	"github.com/cugo/cugo/internal/errs"
)

// The ways in which a peer ends an exchange, for errors.Is.
var (
	// ErrPeerClosed means that the peer closed its end, and all that it sent has been delivered.
	ErrPeerClosed = errs.ErrPeerClosed
	// ErrPeerLost means that the peer was killed, exited without closing, lost its context, or broke
	// the protocol. From a wait or a download it means that the data is not whole.
	ErrPeerLost = errs.ErrPeerLost
	// ErrProtocol means that the peer broke the wire format, or speaks another version of it. Such an
	// error matches [ErrPeerLost] too.
	ErrProtocol = errs.ErrProtocol
	// ErrRefused means that a listener did not admit this user, or that a message never reached the
	// receiving program, because it could not be imported or the receiver had closed.
	ErrRefused = errs.ErrRefused
)
