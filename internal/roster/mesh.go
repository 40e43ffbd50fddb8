package roster

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/cugo/cugo/internal/errs"
)

// Loss says why a communicator has ended.
type Loss struct {
	Rank   int    `json:"rank"`   // that ended it, or -1 if that is not known
	Closed bool   `json:"closed"` // it closed in good order, but too early
	Reason string `json:"reason"`
}

// message goes from one rank to another. One field is set.
type message struct {
	Closed     *uint64     `json:"closed,omitempty"`   // it queues no more, after so many operations with the receiver
	Finished   bool        `json:"finished,omitempty"` // its GPU has finished them
	Stopped    *Loss       `json:"stopped,omitempty"`  // it takes no more results as good, and will abort
	Round      int         `json:"round,omitempty"`    // it wants a smaller group, in this attempt
	Invitation *invitation `json:"invitation,omitempty"`
}

// peer is another rank, and what it has said.
type peer struct {
	*link
	gone, finished, stopped bool
	round                   int
	invitation              invitation
}

// Mesh is one rank's connections to the others.
type Mesh struct {
	Rank, Size int
	host       string  // on which this rank listens
	peers      []*peer // nil for this rank and the external ones

	mu               sync.Mutex
	changed          chan struct{} // closed and replaced at each change of a peer
	finished, closed bool
}

func newMesh(rank, size int, host string) *Mesh {
	return &Mesh{Rank: rank, Size: size, host: host, peers: make([]*peer, size), changed: make(chan struct{})}
}

// Alone is the mesh of a rank for which all others are external.
func Alone(rank, size int) *Mesh { return newMesh(rank, size, "localhost") }

// Watch starts to read. The functions must not block, and may be called many times.
func (m *Mesh) Watch(lost func(Loss), closed func(rank int, operations uint64)) {
	for rank, p := range m.peers {
		if p == nil {
			continue
		}
		go func() {
			for {
				var said message
				err := p.receive(&said)
				if err == nil {
					err = m.check(said)
				}
				if err != nil {
					if !m.noteGone(p) {
						lost(Loss{Rank: rank, Reason: fmt.Sprintf("it exited, or its connection broke (%v)", err)})
					}
					return
				}
				m.change(func() { p.note(said) })
				if said.Stopped != nil {
					lost(*said.Stopped)
				} else if said.Closed != nil {
					closed(rank, *said.Closed)
				}
			}
		}()
	}
}

// check refuses a message with a rank that the group lacks. Ranks reach the user, who may index by them.
func (m *Mesh) check(said message) error {
	if said.Stopped != nil && (said.Stopped.Rank < -1 || said.Stopped.Rank >= m.Size) {
		return fmt.Errorf("it named rank %d of %d", said.Stopped.Rank, m.Size)
	}
	if said.Invitation == nil {
		return nil
	}
	members := said.Invitation.Members
	for i, rank := range members {
		if rank < 0 || rank >= m.Size || i > 0 && rank <= members[i-1] {
			return fmt.Errorf("its invitation has rank %d out of order, or out of range", rank)
		}
	}
	if !slices.Contains(members, m.Rank) {
		return fmt.Errorf("its invitation leaves out rank %d", m.Rank)
	}
	return nil
}

func (p *peer) note(said message) {
	p.finished, p.stopped = p.finished || said.Finished, p.stopped || said.Stopped != nil
	p.round = max(p.round, said.Round)
	if said.Invitation != nil {
		p.invitation = *said.Invitation
	}
}

// noteGone reports whether the peer was free to go.
func (m *Mesh) noteGone(p *peer) (expected bool) {
	_ = p.Close()
	m.change(func() { p.gone, expected = true, m.closed || m.finished && p.finished })
	return expected
}

func (m *Mesh) change(apply func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	apply()
	close(m.changed)
	m.changed = make(chan struct{})
}

// await waits until holds does. It runs under the lock.
func (m *Mesh) await(ctx context.Context, holds func() bool) error {
	for {
		m.mu.Lock()
		done, changed := holds(), m.changed
		m.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errs.Cancelled(ctx)
		}
	}
}

// tellAll sends a message to every peer, and waits until each has answered.
func (m *Mesh) tellAll(ctx context.Context, said message, answered func(*peer) bool) error {
	for _, p := range m.peers {
		if p != nil {
			p.send(said)
		}
	}
	return m.await(ctx, func() bool {
		return !slices.ContainsFunc(m.peers, func(p *peer) bool { return p != nil && !answered(p) })
	})
}

// SayClosed tells each peer how many operations this rank has queued with it.
func (m *Mesh) SayClosed(operations func(rank int) uint64) {
	for rank, p := range m.peers {
		if p != nil {
			p.send(message{Closed: new(operations(rank))})
		}
	}
}

// Finish says that this rank's work is done, and waits until all have said so.
func (m *Mesh) Finish(ctx context.Context) error {
	m.change(func() { m.finished = true })
	return m.tellAll(ctx, message{Finished: true}, func(p *peer) bool { return p.finished })
}

// Stop says that this rank takes no more results as good, and waits until all that are alive have said so.
func (m *Mesh) Stop(ctx context.Context, why Loss) error {
	return m.tellAll(ctx, message{Stopped: &why}, func(p *peer) bool { return p.stopped || p.gone })
}

// Close ends the connections.
func (m *Mesh) Close() {
	m.change(func() { m.closed = true })
	for _, p := range m.peers {
		if p != nil {
			_ = p.Close()
		}
	}
}
