package gpu

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/internal/errs"
)

// mostRunners bounds the goroutines of a worker, each of which may hold a thread inside the driver.
const mostRunners = 16

// worker runs jobs one after another, on a goroutine that exists while there are any. A job that is stuck
// in the driver is left behind, and another goroutine goes on with the rest.
type worker struct {
	stuckAfter time.Duration // zero means that no job is left behind
	backlog    atomic.Int32  // len(jobs)

	mu      sync.Mutex
	jobs    []func() error
	started uint64   // jobs are numbered from 1, in the order that they start
	running []uint64 // in that order too
	stuck   uint64   // a running job up to this number has been left behind
	flushes []flush

	timer   *time.Timer
	timing  bool
	timedAt uint64 // started, when the timer was set
}

// flush is closed once every job up to a number has run.
type flush struct {
	upTo uint64
	done chan struct{}
}

func (w *worker) add(job func() error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.jobs = append(w.jobs, job)
	w.backlog.Add(1)
	w.schedule()
}

// schedule starts a goroutine, unless one is making progress. That one is timed instead.
func (w *worker) schedule() {
	if n := len(w.running); len(w.jobs) > 0 && (n == 0 || w.running[n-1] <= w.stuck && n < mostRunners) {
		go w.run(w.take())
	}
	if len(w.jobs) == 0 || w.timing || w.stuckAfter == 0 {
		return
	}
	if w.timing, w.timedAt = true, w.started; w.timer == nil {
		w.timer = time.AfterFunc(w.stuckAfter, w.checkProgress)
	} else {
		w.timer.Reset(w.stuckAfter)
	}
}

func (w *worker) checkProgress() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timing = false; w.started == w.timedAt {
		w.stuck = w.started
	}
	w.schedule()
}

func (w *worker) take() (job func() error, number uint64) {
	job, w.jobs[0], w.jobs = w.jobs[0], nil, w.jobs[1:]
	w.backlog.Add(-1)
	w.started++
	w.running = append(w.running, w.started)
	return job, w.started
}

func (w *worker) run(job func() error, number uint64) {
	for job != nil {
		if err := job(); err != nil {
			go errs.Warn(err) // the handler may call into cugo, and wait for this worker
		}
		w.mu.Lock()
		w.running = slices.DeleteFunc(w.running, func(n uint64) bool { return n == number })
		finished := w.started
		if len(w.running) > 0 {
			finished = w.running[0] - 1
		}
		for len(w.flushes) > 0 && w.flushes[0].upTo <= finished {
			close(w.flushes[0].done)
			w.flushes = w.flushes[1:]
		}
		if job = nil; len(w.jobs) > 0 {
			job, number = w.take()
		}
		w.mu.Unlock()
	}
}

// flushed is closed once the jobs added so far have run. It is nil if there are none.
func (w *worker) flushed() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.running) == 0 {
		return nil
	}
	upTo := w.started + uint64(len(w.jobs))
	if n := len(w.flushes); n == 0 || w.flushes[n-1].upTo != upTo {
		w.flushes = append(w.flushes, flush{upTo, make(chan struct{})})
	}
	return w.flushes[len(w.flushes)-1].done
}
