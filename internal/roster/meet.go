package roster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/cugo/cugo/internal/errs"
)

const redialEvery = 50 * time.Millisecond

// Meet waits at the hub for the other ranks, and connects to them. It also returns NCCL's id.
func Meet(ctx context.Context, m Meeting, rank int) (*Mesh, []byte, error) {
	v := &visit{Meeting: m, rank: rank}
	mesh, err := v.meet(ctx)
	return mesh, v.NCCL, v.explain(ctx, err)
}

// MeetWhenOpen is Meet for a hub that may not be listening yet.
func MeetWhenOpen(ctx context.Context, m Meeting, rank int) (*Mesh, []byte, error) {
	v := &visit{Meeting: m, rank: rank}
	for {
		mesh, err := v.meet(ctx)
		if !errors.Is(err, errs.ErrPeerLost) || v.Peers != nil || ctx.Err() != nil {
			return mesh, v.NCCL, v.explain(ctx, err)
		}
		select {
		case <-ctx.Done():
			return nil, nil, v.explain(ctx, err)
		case <-time.After(redialEvery):
		}
	}
}

// visit is one rank's part in a meeting.
type visit struct {
	Meeting
	answer // the latest
	rank   int
}

func (v *visit) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && v.Missing == "" && v.Peers == nil:
		return errs.Hint(errs.Cancelled(ctx), "no group answered at %s", v.Address)
	case ctx.Err() != nil:
		err = errs.Cancelled(ctx)
	}
	if v.Missing != "" {
		return errs.Hint(err, "%.500s did not join", v.Missing)
	}
	return err
}

func (v *visit) meet(ctx context.Context) (*Mesh, error) {
	conn, err := dial(ctx, v.Address)
	if err != nil {
		return nil, errs.Errorf(errs.ErrPeerLost, "no group is forming at %s: %w; an id serves once, while its maker's context lasts", v.Address, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	host := tcp(conn.LocalAddr()).AddrPort().Addr().Unmap()
	listenOn := host.String()
	if named, _, _ := net.SplitHostPort(v.Address); host.IsLoopback() && ListenHost(named) == "" {
		listenOn = "" // a machine's own name may mean loopback to itself alone
	}
	listener, err := listen(ctx, net.JoinHostPort(listenOn, "0"))
	if err != nil {
		return nil, fmt.Errorf("cugo: listen for the other ranks: %w", err)
	}
	defer listener.Close()

	hub := newLink(conn)
	hub.send(hello{protocolVersion, v.Meeting.Token, v.rank, v.Size, tcp(listener.Addr()).Port})
	for v.Peers == nil {
		var next answer
		if err := hub.receive(&next); err != nil {
			return nil, errs.Errorf(errs.ErrPeerLost, "the group at %s ended before it was whole: %w", v.Address, err)
		}
		if next.Refused != "" {
			v.Missing = ""
			return nil, errs.Errorf(errs.ErrRefused, "rank %d cannot join the group at %s: %.500s", v.rank, v.Address, next.Refused)
		}
		v.answer = next
	}
	if len(v.Peers) != v.Size {
		return nil, errs.Protocol("the group at %s lists %d ranks, not %d", v.Address, len(v.Peers), v.Size)
	}
	mesh := newMesh(v.rank, v.Size, listenOn)
	if err := v.connect(ctx, mesh, listener, tcp(conn.RemoteAddr())); err != nil {
		mesh.Close()
		return nil, err
	}
	return mesh, nil
}

// connect dials the lower ranks, and accepts the higher ones.
func (v *visit) connect(ctx context.Context, mesh *Mesh, listener net.Listener, hub *net.TCPAddr) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	type arrival struct {
		*link
		rank int
	}
	arrivals := make(chan arrival)
	go func() {
		cancel(greet(ctx, listener, func(l *link, from hello) {
			if from.Token == v.answer.Token && from.Rank > v.rank && from.Rank < v.Size {
				select {
				case arrivals <- arrival{l, from.Rank}:
					return
				case <-ctx.Done():
				}
			}
			_ = l.Close()
		}))
	}()
	for rank, address := range v.Peers {
		if address == "" || rank == v.rank {
			continue
		}
		if rank < v.rank {
			conn, err := dial(ctx, seenFrom(hub, address))
			if err != nil {
				return errs.Errorf(errs.ErrPeerLost, "connect to rank %d: %w", rank, err)
			}
			mesh.peers[rank] = &peer{link: newLink(conn)}
			mesh.peers[rank].send(hello{Version: protocolVersion, Token: v.answer.Token, Rank: v.rank, Size: v.Size})
		}
		for mesh.peers[rank] == nil {
			select {
			case a := <-arrivals:
				if mesh.peers[a.rank] != nil {
					_ = a.Close()
					return errs.Protocol("rank %d connected twice", a.rank)
				}
				mesh.peers[a.rank] = &peer{link: a.link}
			case <-ctx.Done():
				v.Missing = fmt.Sprint("rank ", rank)
				return fmt.Errorf("cugo: accept the other ranks: %w", context.Cause(ctx))
			}
		}
	}
	return nil
}

// seenFrom corrects the address of a rank that reached the hub over loopback, and so is on its machine.
func seenFrom(hub *net.TCPAddr, address string) string {
	if parsed, err := netip.ParseAddrPort(address); err == nil && parsed.Addr().IsLoopback() && !hub.IP.IsLoopback() {
		return netip.AddrPortFrom(hub.AddrPort().Addr(), parsed.Port()).String()
	}
	return address
}
