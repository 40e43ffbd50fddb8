package roster

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"net"
	"slices"
	"sync"
)

// Meeting says where the ranks of a new communicator find each other.
type Meeting struct {
	Address string // of the hub
	Token   string // tells this meeting from an earlier one at the same address
	Size    int
}

// answer is a message of the hub. One with Peers or Refused is the last.
type answer struct {
	Refused string   `json:"refused,omitempty"`
	Missing string   `json:"missing,omitempty"` // the ranks that have not come yet, in words
	Peers   []string `json:"peers,omitempty"`   // by rank; empty for an external one
	Token   string   `json:"token,omitempty"`   // for the connections between ranks
	NCCL    []byte   `json:"nccl,omitempty"`
}

// Hub waits for the ranks of a meeting. NCCL cannot take back a join that has begun without leaking its
// sockets, so no rank calls it until all have come here.
type Hub struct {
	Meeting
	external []int
	ncclID   func() ([]byte, error)
	listener net.Listener
	cancel   context.CancelFunc

	mu      sync.Mutex
	closed  bool
	present []*link
	peers   []string
}

// Host listens at the meeting's address, whose port may be 0, until all ranks but the external ones have
// come, ctx ends, or the hub is closed. ncclID is called when they have.
func Host(ctx context.Context, m Meeting, external []int, ncclID func() ([]byte, error)) (*Hub, error) {
	listener, err := listen(ctx, m.Address)
	if err != nil {
		return nil, fmt.Errorf("cugo: listen for the other ranks: %w", err)
	}
	m.Address = listener.Addr().String()
	h := &Hub{Meeting: m, external: slices.Clone(external), ncclID: ncclID, listener: listener}
	h.present, h.peers = make([]*link, m.Size), make([]string, m.Size)
	ctx, h.cancel = context.WithCancel(ctx)
	context.AfterFunc(ctx, h.Close)
	go func() {
		_ = greet(ctx, listener, h.admit) // the ranks that wait see their connections end
		h.Close()
	}()
	return h, nil
}

// Close ends the meeting, and frees its port.
func (h *Hub) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end(nil)
}

func (h *Hub) end(last *answer) {
	if h.closed {
		return
	}
	h.closed = true
	_ = h.listener.Close()
	for _, l := range h.present {
		if l != nil {
			if last != nil {
				l.send(last)
			}
			_ = l.Close()
		}
	}
	h.cancel()
}

func (h *Hub) admit(l *link, from hello) {
	defer l.Close()
	if !h.add(l, from) {
		return
	}
	_ = l.receive(new(any)) // a rank says no more, so this waits until it has left
	h.mu.Lock()
	defer h.mu.Unlock()
	h.present[from.Rank] = nil
}

func (h *Hub) add(l *link, from hello) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return false
	}
	if refusal := h.refusal(from); refusal != "" {
		l.send(answer{Refused: refusal})
		return false
	}
	address := *tcp(l.RemoteAddr())
	address.Port = from.Port
	h.present[from.Rank], h.peers[from.Rank] = l, address.String()
	if missing := h.missing(); missing != "" {
		for _, l := range h.present {
			if l != nil {
				l.send(answer{Missing: missing})
			}
		}
	} else if id, err := h.ncclID(); err != nil {
		h.end(&answer{Refused: err.Error()})
	} else {
		h.end(&answer{Peers: h.peers, Token: rand.Text(), NCCL: id})
	}
	return true
}

func (h *Hub) refusal(from hello) string {
	switch {
	case from.Version != protocolVersion:
		return fmt.Sprintf("it speaks version %d of the ranks' protocol, and the others %d", from.Version, protocolVersion)
	case from.Token != h.Token:
		return "another group is forming there"
	case from.Size != h.Size || from.Rank < 0 || from.Rank >= h.Size:
		return fmt.Sprintf("the group has %d ranks, not %d", h.Size, from.Size)
	case from.Port < 1 || from.Port > math.MaxUint16:
		return fmt.Sprintf("it cannot be listening at port %d", from.Port)
	case slices.Contains(h.external, from.Rank):
		return "the id lists that rank as external"
	case h.present[from.Rank] != nil:
		return "another process has that rank"
	}
	return ""
}

func (h *Hub) missing() string {
	const mostNamed = 8
	var ranks []int
	for rank, l := range h.present {
		if l == nil && !slices.Contains(h.external, rank) {
			ranks = append(ranks, rank)
		}
	}
	switch {
	case len(ranks) == 0:
		return ""
	case len(ranks) == 1:
		return fmt.Sprint("rank ", ranks[0])
	case len(ranks) <= mostNamed:
		return fmt.Sprint("ranks ", ranks)
	}
	return fmt.Sprintf("ranks %v and %d more", ranks[:mostNamed], len(ranks)-mostNamed)
}
