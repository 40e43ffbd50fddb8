package gpu

import (
	"sync"

	"github.com/cugo/cugo/internal/errs"
)

// worker runs jobs one after another, on a goroutine that exists while there are any.
type worker struct {
	mu   sync.Mutex
	jobs []func() error // the first is running
}

func (w *worker) add(job func() error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.jobs = append(w.jobs, job)
	if len(w.jobs) == 1 {
		go w.run(job)
	}
}

func (w *worker) run(job func() error) {
	for job != nil {
		err := job()
		w.mu.Lock()
		w.jobs[0], job = nil, nil
		if w.jobs = w.jobs[1:]; len(w.jobs) > 0 {
			job = w.jobs[0]
		}
		w.mu.Unlock()
		if err != nil {
			// The handler may call into cugo, and wait for this worker.
			go errs.Warn(err)
		}
	}
}

// flushed is closed once the jobs added so far have run. It is nil if there are none.
func (w *worker) flushed() <-chan struct{} {
	w.mu.Lock()
	idle := len(w.jobs) == 0
	w.mu.Unlock()
	if idle {
		return nil
	}
	done := make(chan struct{})
	w.add(func() error { close(done); return nil })
	return done
}
