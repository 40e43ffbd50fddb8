package conn

import (
	"errors"
	"fmt"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/wire"
)

// phase is how far a connection is on its way to the end. It only ever grows.
type phase uint8

const (
	open        phase = iota // messages go both ways
	goodbyeSent              // this side has closed, and the peer has not answered
	draining                 // both sides have said GOODBYE, and wait for their leases
	peerLost                 // the socket has ended early; the peer's GPU work may still run
	peerStopped              // that work has stopped too, so what was lent is back
	finished                 // nothing is lent either way
)

// actions are what a connection must do after a change of state, in the order of these constants.
type actions uint16

const (
	wakeSenders    actions = 1 << iota // nothing more can be sent
	sendGoodbye                        // and recall what the peer has mapped
	releaseStreams                     // let go of the streams that wait for the peer
	dropBorrowed                       // treat the peer's definitions as recalled
	refuseQueued                       // give back the messages that the user has not taken
	stopReading                        // a child of the peer may keep the socket open
	startGrace                         // give the GPU work of whoever held the socket time to stop
	reclaimLent                        // take back what the peer had
	cleanUp                            // close the socket, the pidfd and the counter pages
)

// process is what is known of the peer's process.
type process uint8

const (
	silent    process = iota // it has not sent HELLO, so it has mapped nothing
	unwatched                // it sent no pidfd
	watched
	exited
)

// holders is what is known of the processes that have the peer's end of the socket. A child that the peer
// forked has it too, and has the driver's files, so the peer's kernels run on for as long as that child lives.
type holders uint8

const (
	held      holders = iota
	hungUp            // the last of them has closed it, which comes before its GPU work stops
	graceOver         // that work has had time to stop
)

// state is a connection's ending, as a state machine that makes no call of any kind. Each event is a method
// that returns the actions to take. docs/internals.md has its diagram.
type state struct {
	phase        phase
	peer         process
	closedByUser bool
	socket       holders
	err          error // why nothing more can be sent; nil exactly while the phase is open
	loss         error // why the peer's unfinished writes will stay so, after a loss or an Abort
}

// connected reports whether frames still come and go.
func (s *state) connected() bool { return s.phase < peerLost }

// admit refuses a frame that may not come now.
func (s *state) admit(t wire.Type) error {
	switch {
	case !s.connected():
		return errors.New("the connection has ended")
	case (s.peer == silent) != (t == wire.TypeHello):
		return errors.New("HELLO must come first, and once")
	case s.phase == draining && t != wire.TypeDone && t != wire.TypeRecall && t != wire.TypeDropped:
		return fmt.Errorf("%v came after GOODBYE", t)
	}
	return nil
}

// advance moves to a later phase. If that ends sending, err is the reason.
func (s *state) advance(to phase, err error) (todo actions) {
	if s.phase == open {
		s.err, todo = err, wakeSenders
		if to < peerLost {
			todo |= sendGoodbye
		}
	}
	s.phase = max(s.phase, to)
	return todo
}

// helloHeard is the peer's HELLO.
func (s *state) helloHeard(hasPidfd bool) {
	if s.peer = unwatched; hasPidfd {
		s.peer = watched
	}
}

// goodbyeHeard is the peer's GOODBYE.
func (s *state) goodbyeHeard() actions {
	return s.advance(draining, errs.Errorf(errs.ErrPeerClosed, "the peer has closed the connection"))
}

// userClosed is a call to Close.
func (s *state) userClosed() actions {
	s.closedByUser = true
	return s.advance(goodbyeSent, errs.Closed("connection")) | refuseQueued
}

// userAborted is a call to Abort.
func (s *state) userAborted() actions {
	if s.loss == nil {
		s.loss = errs.Errorf(errs.ErrPeerLost, "the connection was aborted before the peer had finished writing")
	}
	return s.userClosed() | releaseStreams
}

// socketEnded is the end of the socket, for the reason err. workStopped says that nothing can come
// of the peer's GPU work, whether or not it has exited.
func (s *state) socketEnded(err error, workStopped bool) (todo actions) {
	if s.connected() {
		s.loss = err
		todo = s.advance(peerLost, err) | releaseStreams | dropBorrowed
	}
	if workStopped || s.peer == silent {
		todo |= s.workStopped()
	}
	return todo
}

// peerExited is the peer's pidfd becoming readable.
func (s *state) peerExited() actions {
	if s.peer = exited; s.connected() {
		return stopReading // what has arrived is read first, and socketEnded follows
	}
	return s.stopIfGone()
}

// socketHungUp is the close of the peer's end by the last process that had it. It comes after socketEnded.
func (s *state) socketHungUp() actions {
	if s.phase != peerLost || s.socket != held {
		return 0
	}
	s.socket = hungUp
	return startGrace
}

// graceEnded is the end of the time that startGrace gave.
func (s *state) graceEnded() actions {
	if s.socket == hungUp {
		s.socket = graceOver
	}
	return s.stopIfGone()
}

func (s *state) stopIfGone() actions {
	if s.socket != graceOver || s.peer == watched {
		return 0
	}
	return s.workStopped()
}

func (s *state) workStopped() actions {
	if s.phase != peerLost {
		return 0
	}
	s.phase = peerStopped
	return releaseStreams | reclaimLent
}

// nothingLent is the end of the last lease and region in either direction.
func (s *state) nothingLent() actions {
	if s.phase < draining || s.phase == finished {
		return 0
	}
	s.phase = finished
	return cleanUp
}
