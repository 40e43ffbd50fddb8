package conn

import (
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/wire"
)

// events are every input of the state machine.
var events = map[string]func(*state) actions{
	"hello":          func(s *state) actions { s.helloHeard(true); return 0 },
	"hello no pidfd": func(s *state) actions { s.helloHeard(false); return 0 },
	"goodbye":        (*state).goodbyeHeard,
	"close":          (*state).userClosed,
	"abort":          (*state).userAborted,
	"eof":            func(s *state) actions { return s.socketEnded(io.EOF, false) },
	"fault":          func(s *state) actions { return s.socketEnded(io.EOF, true) },
	"exit":           (*state).peerExited,
	"hang-up":        (*state).socketHungUp,
	"grace":          (*state).graceEnded,
	"idle":           (*state).nothingLent,
}

const onLoss = releaseStreams | dropBorrowed

func TestWaysToEnd(t *testing.T) {
	type step struct {
		event string
		phase phase
		todo  actions
	}
	hello := step{"hello", open, 0}
	for name, c := range map[string]struct {
		err   error
		steps []step
	}{
		"this side closes": {errs.ErrClosed, []step{hello, {"idle", open, 0}, {"close", goodbyeSent, wakeSenders | sendGoodbye | refuseQueued},
			{"idle", goodbyeSent, 0}, {"goodbye", draining, 0}, {"idle", finished, cleanUp}, {"eof", finished, 0}}},
		"the peer closes": {errs.ErrPeerClosed, []step{hello, {"goodbye", draining, wakeSenders | sendGoodbye}, {"close", draining, refuseQueued}}},
		"abort keeps what was lent": {errs.ErrClosed, []step{hello, {"abort", goodbyeSent, wakeSenders | sendGoodbye | refuseQueued | releaseStreams},
			{"eof", peerLost, onLoss}}},
		"killed": {io.EOF, []step{hello, {"eof", peerLost, wakeSenders | onLoss}, {"hang-up", peerLost, startGrace}, {"grace", peerLost, 0},
			{"exit", peerStopped, releaseStreams | reclaimLent}, {"idle", finished, cleanUp}}},
		"a forked child lives on": {io.EOF, []step{hello, {"exit", open, stopReading}, {"eof", peerLost, wakeSenders | onLoss},
			{"hang-up", peerLost, startGrace}, {"grace", peerStopped, releaseStreams | reclaimLent}}},
		"killed with no pidfd": {io.EOF, []step{{"hello no pidfd", open, 0}, {"eof", peerLost, wakeSenders | onLoss},
			{"hang-up", peerLost, startGrace}, {"grace", peerStopped, releaseStreams | reclaimLent}}},
		"kernel fault": {io.EOF, []step{hello, {"fault", peerStopped, wakeSenders | onLoss | reclaimLent}}},
		"no hello":     {io.EOF, []step{{"eof", peerStopped, wakeSenders | onLoss | reclaimLent}}},
	} {
		t.Run(name, func(t *testing.T) {
			var s state
			for _, want := range c.steps {
				todo := events[want.event](&s)
				require.Equal(t, want, step{want.event, s.phase, todo})
			}
			require.ErrorIs(t, s.err, c.err)
		})
	}
}

// Every order of up to six events keeps the rules that the connection relies on.
func TestEveryOrderOfEvents(t *testing.T) {
	const once = wakeSenders | sendGoodbye | dropBorrowed | startGrace | reclaimLent | cleanUp
	frames := map[string]wire.Type{"hello": wire.TypeHello, "hello no pidfd": wire.TypeHello, "goodbye": wire.TypeGoodbye}
	var explore func(before state, done actions, path []string)
	explore = func(before state, done actions, path []string) {
		for name, event := range events {
			if frame, ok := frames[name]; ok && before.admit(frame) != nil {
				continue
			}
			s, path := before, append(path, name)
			todo := event(&s)
			for rule, kept := range map[string]bool{
				"the phase never goes back":            s.phase >= before.phase,
				"only an open connection has no error": (s.err == nil) == (s.phase == open),
				"the first error stays":                before.err == nil || errors.Is(s.err, before.err),
				"some actions come once":               todo&done&once == 0,
				"a release has a reason":               todo&releaseStreams == 0 || s.loss != nil,
				"no GOODBYE goes to a lost peer":       todo&sendGoodbye == 0 || s.connected(),
				"a live peer keeps what it was lent":   todo&reclaimLent == 0 || s.socket == graceOver && s.peer != watched || s.peer == silent || name == "fault",
			} {
				if !kept {
					t.Fatalf("%q breaks the rule that %s", path, rule)
				}
			}
			if len(path) < 6 {
				explore(s, done|todo, path)
			}
		}
	}
	explore(state{}, 0, nil)
}

func TestFramesOutOfTurn(t *testing.T) {
	var s state
	require.ErrorContains(t, s.admit(wire.TypeMessage), "HELLO must come first")
	s.helloHeard(true)
	require.ErrorContains(t, s.admit(wire.TypeHello), "and once")
	s.userClosed()
	require.NoError(t, s.admit(wire.TypeMessage), "the peer may not have heard yet")
	s.goodbyeHeard()
	require.ErrorContains(t, s.admit(wire.TypeMessage), "after GOODBYE")
	require.NoError(t, s.admit(wire.TypeDone))
	s.socketEnded(io.EOF, false)
	require.ErrorContains(t, s.admit(wire.TypeDone), "has ended")
}

// unhandled is a frame that package wire might learn to decode.
type unhandled struct{}

func (unhandled) Frame() wire.Frame { return wire.Frame{Type: 99} }

func TestUnhandledFrameIsAnError(t *testing.T) {
	var c Conn
	c.state.helloHeard(true)
	require.ErrorContains(t, c.dispatch(unhandled{}, wire.Frame{Type: 99}), "type 99")
	require.Equal(t, open, c.state.phase)
}
