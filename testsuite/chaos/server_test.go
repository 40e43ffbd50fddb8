package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

const (
	// patience is the deadline of each of the server's calls.
	patience = 400 * time.Millisecond
	// overdue is how long after its deadline a call counts as stuck. It allows for a machine that is overloaded.
	overdue = 5 * time.Second
	// suspect is how long after its deadline a call has the goroutines' stacks logged.
	suspect = 2 * time.Second
	// tries is how many deadlines pass before the server gives up on a client in the middle of an operation.
	tries = 4
)

// report is what the server has seen since the last one.
type report struct {
	Events   map[string]int // operations that clients have checked, and the ways that they went
	Clients  map[int]int    // checked operations by client
	Kinds    []string
	Launches launchTimes
	Stacks   string                   // from when a call was first suspect
	Late     map[string]time.Duration // the most by which each call passed its deadline
}

type server struct {
	t         *testing.T
	kinds     map[string]memory.Resource
	rings     map[string]*ipc.Ring
	workers   chan *worker
	firstSlow sync.Once

	mu       sync.Mutex
	seen     report
	launches []time.Duration
	open     int // connections
}

var serverRole = h.NewRole("server", func(t *testing.T, parent *h.Parent) {
	e := h.New(t)
	e.Ctx = context.Background()
	s := &server{t: t, kinds: kindsOfMemory(t, e), rings: map[string]*ipc.Ring{}, workers: make(chan *worker, 2*clients)}
	s.report()
	for range cap(s.workers) { // beforehand, since making a stream can wait for all others
		s.workers <- newWorker(t, e)
	}
	var path string
	parent.Recv(&path)
	listener := h.Own(ipc.Listen(path, ipc.ListenOptions{}))(t)
	ctx, stop := context.WithCancel(e.Ctx)
	var tasks sync.WaitGroup
	defer func() { stop(); tasks.Wait() }()
	for _, kind := range ringKinds {
		w := <-s.workers
		ring := h.Own(ipc.NewRing(w.s, s.kinds[kind], ipc.RingOptions{Slots: 3, SlotSize: largest()}))(t)
		s.rings[kind] = ring
		tasks.Go(func() { s.broadcast(ctx, w, ring) })
	}
	tasks.Go(func() { s.accept(ctx, listener) })
	tasks.Go(func() { s.launchInnocently(ctx, <-s.workers) })
	for {
		parent.Send("ready")
		var order string
		switch parent.Recv(&order); order {
		case "report":
			parent.Send(s.report())
		case "settle":
			s.settle()
		case "rebase":
			e.Sync()
			e.Rebase()
		case "exit":
			return
		}
	}
})

func (s *server) count(event string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen.Events[event]++
}

func (s *server) report() report {
	s.mu.Lock()
	r, launches := s.seen, s.launches
	s.seen, s.launches = report{Events: map[string]int{}, Clients: map[int]int{}, Late: map[string]time.Duration{}}, nil
	s.mu.Unlock()
	r.Kinds, r.Launches = slices.Sorted(maps.Keys(s.kinds)), summarize(launches)
	return r
}

// settle waits until every connection is over.
func (s *server) settle() {
	h.Eventually(s.t, "every connection is over", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.open == 0
	})
	for _, warning := range h.TakeWarnings() {
		assert.ErrorContains(s.t, warning, "a client of", "only a client that never greeted is worth a warning")
	}
}

// timed makes a call with a deadline, and fails the test if the call stays long past it.
func (s *server) timed(name string, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	start := time.Now()
	slow := time.AfterFunc(patience+suspect, func() {
		s.firstSlow.Do(func() {
			text := name + ":\n" + stacks()
			s.mu.Lock()
			defer s.mu.Unlock()
			s.seen.Stacks = text
		})
	})
	defer slow.Stop()
	stuck := time.AfterFunc(patience+overdue, func() {
		s.t.Errorf("%s has not returned %v after its deadline:\n%s", name, overdue, stacks())
		os.Exit(1)
	})
	defer stuck.Stop()
	err := call(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen.Late[name] = max(s.seen.Late[name], time.Since(start)-patience)
	return err
}

func stacks() string {
	all := make([]byte, h.MiB)
	return string(all[:runtime.Stack(all, true)])
}

// retry is timed, again after each deadline, up to n times.
func (s *server) retry(n int, name string, call func(context.Context) error) (err error) {
	for range n {
		if err = s.timed(name, call); !errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	return err
}

func (s *server) accept(ctx context.Context, listener *ipc.Listener) {
	for n := 0; ; n++ {
		conn, err := listener.Accept(ctx)
		if ctx.Err() != nil || !assert.NoError(s.t, err) {
			return
		}
		s.mu.Lock()
		s.open++
		s.mu.Unlock()
		go func() {
			s.serve(conn, n%2 == 0)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.open--
		}()
	}
}

// serve answers a client until it goes. With whole, no stream waits for it.
func (s *server) serve(conn *ipc.Conn, whole bool) {
	w, recv := <-s.workers, conn.Recv
	if whole {
		recv = conn.RecvWhole
	}
	var err error
	for err == nil {
		var m *ipc.Message
		err = s.retry(math.MaxInt, "Recv", func(ctx context.Context) (err error) { m, err = recv(ctx, w.s); return err })
		if err == nil {
			err = errors.Join(s.answer(w, conn, m), m.Close())
		}
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		s.count("aborted")
	case errors.Is(err, ipc.ErrPeerLost):
		s.count("lost")
	case errors.Is(err, ipc.ErrPeerClosed):
		s.count("left")
	default: // memory can fail to import just before its owner's death is known
		select {
		case <-conn.Done():
		case <-time.After(overdue):
		}
		assert.ErrorIs(s.t, conn.Err(), ipc.ErrPeerLost, "a client that lives was served with the error %v", err)
	}
	assert.NoError(s.t, conn.Abort())
	// Nothing that the stream waits for is left, whatever the client does.
	if err := s.retry(int(overdue/patience), "Sync", w.s.Sync); !peerGone(err) {
		assert.NoError(s.t, err)
	}
	w.takeWrong(s.t)
	s.workers <- w
	if err := s.retry(math.MaxInt, "Shutdown", conn.Shutdown); !peerGone(err) {
		assert.NoError(s.t, err)
	}
}

func (s *server) answer(w *worker, conn *ipc.Conn, m *ipc.Message) error {
	var r request
	if err := json.Unmarshal(m.Meta, &r); err != nil {
		return err
	}
	if r.Checked != "" {
		s.mu.Lock()
		s.seen.Events[r.Checked]++
		s.seen.Clients[r.Client]++
		s.mu.Unlock()
	}
	switch r.Op {
	case "ring":
		return s.retry(tries, "AddReader", func(ctx context.Context) error { return s.rings[r.Kind].AddReader(ctx, conn) })
	case "push":
		if err := errors.Join(w.verify(m.Buffer, r.Seed, 0), w.increment(m.Buffer), s.retry(tries, "Sync", w.s.Sync)); err != nil {
			return err
		}
		assert.Zero(s.t, w.takeWrong(s.t), "wrong words in %+v", r)
		return s.retry(tries, "SendMessage", func(ctx context.Context) error { return conn.SendMessage(ctx, nil, ipc.Outgoing{}) })
	}
	seed := r.Seed
	if r.Op == "relay" {
		seed = ^seed
	}
	b, err := w.filled(s.kinds[r.Kind], r.Size, seed)
	if err == nil && r.Op == "relay" {
		// No stream is left waiting for a stalled client, since among so many it would hold up others.
		err = errors.Join(memory.Copy(w.s, b, m.Buffer), s.retry(tries, "Wait", m.Wait))
	}
	if err == nil {
		err = s.retry(tries, "Send", func(ctx context.Context) error { return conn.Send(ctx, w.s, b, nil) })
	}
	return errors.Join(err, b.Close())
}

// broadcast writes frames whose seed is their number, and drops the readers that hold it up.
func (s *server) broadcast(ctx context.Context, w *worker, ring *ipc.Ring) {
	despiteReaders := func(name string, call func(context.Context) error) (err error) {
		for range overdue / patience {
			if err = s.timed(name, call); !errors.Is(err, context.DeadlineExceeded) {
				break
			}
			for _, slow := range ring.SlowReaders() {
				s.count("dropped")
				assert.NoError(s.t, ring.DropReader(slow))
			}
		}
		if errors.Is(err, context.DeadlineExceeded) { // the clients that read this ring would wait for good
			s.t.Errorf("a ring's %s is stuck, with %d readers of which %d are slow", name, ring.Readers(), len(ring.SlowReaders()))
			os.Exit(1)
		}
		return err
	}
	for number := uint32(0); ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if ring.Readers() == 0 {
			continue
		}
		var slot *memory.Buffer
		err := despiteReaders("Acquire", func(ctx context.Context) (err error) { slot, err = ring.Acquire(ctx); return err })
		if err == nil {
			err = errors.Join(w.fill(slot, number), ring.Publish(slot.Size(), nil), despiteReaders("Sync", w.s.Sync))
		}
		if number++; !assert.NoError(s.t, err) {
			return
		}
	}
}

// launchInnocently times launches on a stream that waits for nobody.
func (s *server) launchInnocently(ctx context.Context, w *worker) {
	for ; ctx.Err() == nil; time.Sleep(200 * time.Microsecond) {
		var took time.Duration
		err := s.timed("Launch", func(context.Context) error {
			start := time.Now()
			defer func() { took = time.Since(start) }()
			return w.k.Empty.Launch(w.s, core.Linear(1))
		})
		if !assert.NoError(s.t, errors.Join(err, s.retry(int(overdue/patience), "an innocent Sync", w.s.Sync))) {
			return
		}
		s.mu.Lock()
		s.launches = append(s.launches, took)
		s.mu.Unlock()
	}
}

type launchTimes struct {
	Count             int
	Median, P999, Max time.Duration
}

func summarize(times []time.Duration) launchTimes {
	if len(times) == 0 {
		return launchTimes{}
	}
	slices.Sort(times)
	return launchTimes{len(times), times[len(times)/2], times[len(times)*999/1000], times[len(times)-1]}
}
