package store

import (
	"context"
	"log/slog"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/storeserver"
)

// ListenOptions are the choices of [Listen].
type ListenOptions struct {
	// AllowUser, if not nil, says which other users may connect. They can read, replace and remove every entry.
	AllowUser func(uid int) bool
	// Logger, if not nil, hears of each commit, removal and refusal.
	Logger *slog.Logger
	// Replace takes over from the server that is running, if there is one. No entry is lost and no client refused.
	Replace bool
}

// Server is what "cugo serve" runs, for a program or a test that wants one of its own. It never loads the driver.
type Server struct{ impl *storeserver.Server }

// Listen starts a server, at a path as for [Dial]. Beside the socket it keeps a small file, whose name ends in ".state",
// by which the next server knows the current versions. ctx bounds only the start.
func Listen(ctx context.Context, path string, opts ListenOptions) (*Server, error) {
	if ctx == nil {
		return nil, errs.Missing("context")
	}
	impl, err := storeserver.Listen(ctx, path, storeserver.Options(opts))
	if err != nil {
		return nil, err
	}
	return &Server{impl}, nil
}

// Done is closed when the server has been closed or replaced.
func (s *Server) Done() <-chan struct{} { return s.impl.Done() }

// ServerStats are what a server has, and has done.
type ServerStats struct {
	Entries  []Info         // as from [Client.List]
	Requests map[string]int // by their names in the protocol, to which later releases may add
}

// Stats reads them.
func (s *Server) Stats() ServerStats {
	stats := ServerStats{Requests: s.impl.Requests()}
	for _, m := range s.impl.Entries() {
		stats.Entries = append(stats.Entries, infoOf(m))
	}
	return stats
}

// Close ends the server and removes its socket. An entry that no reader has open is gone then.
func (s *Server) Close() error {
	if s != nil && s.impl != nil {
		s.impl.Close()
	}
	return nil
}
