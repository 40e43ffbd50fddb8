package gpu

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/sys"
)

// The driver's own waits cannot be cancelled and hold a thread each, and its
// callbacks stop after a fault. So waits are queries: a short spin by the
// waiter, and then one goroutine a device for everybody.
const (
	spinFor    = 200 * time.Microsecond
	minBackoff = 10 * time.Microsecond
	maxBackoff = time.Millisecond
)

// A watch is a condition on the GPU, and what to do when it holds.
type watch struct {
	// poll should call only cuEventQuery, the one query that a full stream does not hold up.
	poll func() (bool, error)
	// done runs once, on the poller, and must neither block nor call the driver. Its error is poll's, or
	// errAbandoned.
	done func(error)
	// guardsMemory keeps the watch after a failed query, unless the context is lost, because
	// done frees what the GPU may still be using.
	guardsMemory bool
	warned       bool // of such a query
	// cleanUp, if set, calls the driver, so it is not for the poller. The waiter runs it, unless it gave up
	// before done. Whichever of the two comes second finds claimed set.
	cleanUp   func() error
	claimed   atomic.Bool
	abandoned atomic.Bool
}

var errAbandoned = errors.New("wait abandoned")

// poller polls watches. Those of one key finish in order, so none is asked while the oldest says no.
type poller struct {
	mu           sync.Mutex
	queues       map[any][]*watch
	running      bool
	added        atomic.Bool // a watch was added
	hasAbandoned atomic.Bool // a watch was abandoned
	passing      sync.Mutex
	keys         []any // pass's own, kept to spare an allocation
}

func (p *poller) add(key any, w *watch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queues == nil {
		p.queues = map[any][]*watch{}
	}
	p.queues[key] = append(p.queues[key], w)
	p.added.Store(true)
	if !p.running {
		p.running = true
		go p.run()
	}
}

func (p *poller) run() {
	active := time.Now()
	for {
		if progress := p.pass(context.Background()); p.added.Swap(false) || progress {
			active = time.Now()
		}
		p.mu.Lock()
		if len(p.queues) == 0 {
			p.running = false
			p.mu.Unlock()
			return
		}
		p.mu.Unlock()
		Backoff(time.Since(active))
	}
}

// Backoff sleeps between two polls of something that has taken this long so far.
func Backoff(waited time.Duration) {
	pause := min(max(waited/8, minBackoff), maxBackoff)
	if pause == maxBackoff {
		time.Sleep(pause)
		return
	}
	// An idle Go scheduler rounds its timers up to a millisecond.
	runtime.Gosched()
	sys.Nanosleep(pause)
}

// Poll calls done until it reports true or fails, with longer and longer pauses, or until ctx ends.
func Poll(ctx context.Context, done func() (bool, error)) error {
	for start := time.Now(); ; Backoff(time.Since(start)) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return errs.Cancelled(ctx)
		}
	}
}

// pass finishes the watches whose condition holds. It takes only so many of a key as there are when it
// gets to it, since more may come as fast as they finish.
func (p *poller) pass(ctx context.Context) (progress bool) {
	p.passing.Lock()
	defer p.passing.Unlock()
	if p.hasAbandoned.Swap(false) {
		p.dropAbandoned()
	}
	p.mu.Lock()
	p.keys = p.keys[:0]
	for key := range p.queues {
		p.keys = append(p.keys, key)
	}
	p.mu.Unlock()
	defer clear(p.keys)
	for _, key := range p.keys {
		progress = p.finishOldest(ctx, key) || progress
	}
	return progress
}

// finishOldest asks further and further ahead for as long as the answer is yes, so that a backlog costs few
// queries. The caller holds p.passing, so the queue can only grow meanwhile.
func (p *poller) finishOldest(ctx context.Context, key any) (progress bool) {
	p.mu.Lock()
	queue := p.queues[key]
	p.mu.Unlock()
	finished := 0
	for step := 1; finished < len(queue) && ctx.Err() == nil; step = min(2*step, len(queue)-finished) {
		w := queue[finished+step-1]
		ok, err := w.poll()
		if step > 1 && (!ok || err != nil) {
			w, step = queue[finished], 1
			ok, err = w.poll()
		}
		if !ok && (err == nil || w.guardsMemory && !errors.Is(err, errs.ErrContextLost)) {
			if err != nil && !w.warned {
				w.warned = true
				go errs.Warn(errs.Hint(err, "what waits for it is kept until a query succeeds"))
			}
			break
		}
		for _, w := range queue[finished : finished+step] {
			w.done(err)
		}
		finished += step
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.queues[key][:finished])
	if p.queues[key] = p.queues[key][finished:]; len(p.queues[key]) == 0 {
		delete(p.queues, key)
	}
	return finished > 0
}

func (p *poller) dropAbandoned() {
	var dropped []*watch
	p.mu.Lock()
	for key, queue := range p.queues {
		p.queues[key] = slices.DeleteFunc(queue, func(w *watch) bool {
			if !w.abandoned.Load() {
				return false
			}
			dropped = append(dropped, w)
			return true
		})
	}
	p.mu.Unlock()
	for _, w := range dropped {
		w.done(errAbandoned)
	}
}

// await blocks until w has sent its outcome, or abandons it.
func (p *poller) await(ctx context.Context, w *watch, outcome <-chan error) error {
	defer func() {
		if w.cleanUp != nil && w.claimed.Swap(true) {
			errs.Warn(w.cleanUp())
		}
	}()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		w.abandoned.Store(true)
		p.hasAbandoned.Store(true)
		return errs.Cancelled(ctx)
	}
}

// A goroutine that queues for the driver's own lock holds a thread. So only so many waiters call
// the driver at once. The rest leave their queries to the poller, and take turns for other calls.
const mostCallers = 32

var (
	callers atomic.Int32
	turns   sync.Mutex
)

// crowded counts a waiter in, and reports whether it is one too many. callers.Add(-1) must follow.
func crowded() bool { return callers.Add(1) > mostCallers }

var spinners atomic.Int32

// Spin polls for a moment, unless half of the processors are spinning already.
func Spin(ctx context.Context, poll func() (bool, error)) (bool, error) {
	return SpinFor(ctx, spinFor, poll)
}

// SpinFor is Spin for what is known to take longer.
func SpinFor(ctx context.Context, limit time.Duration, poll func() (bool, error)) (bool, error) {
	if ok, err := poll(); ok || err != nil {
		return ok, err
	}
	defer spinners.Add(-1)
	if n := int(spinners.Add(1)); n > 1 && n > runtime.GOMAXPROCS(0)/2 {
		return false, nil
	}
	start := time.Now()
	for i := 1; ; i++ {
		if ok, err := poll(); ok || err != nil {
			return ok, err
		}
		if i%16 == 0 && (ctx.Err() != nil || time.Since(start) > limit) {
			return false, nil
		}
	}
}
