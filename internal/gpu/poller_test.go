package gpu

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cugo/cugo/internal/errs"
)

func TestWorkerRunsJobsInOrder(t *testing.T) {
	var w worker
	assert.Nil(t, w.flushed())
	var got, want []int
	for i := range rounds {
		want = append(want, i)
		w.add(func() error { got = append(got, i); return nil })
	}
	if done := w.flushed(); done != nil {
		<-done
	}
	assert.Equal(t, want, got)
}

func TestPollerAsksOnlyTheOldestWatchOfAKey(t *testing.T) {
	var p poller
	var ready atomic.Bool
	var asked atomic.Int32
	order := make(chan string, 3)
	add := func(key, name string, poll func() bool) {
		p.add(key, &watch{poll: func() (bool, error) { return poll(), nil }, done: func(error) { order <- name }})
	}
	add("a", "first", ready.Load)
	add("a", "second", func() bool { asked.Add(1); return true })
	add("b", "other", func() bool { return true })
	assert.Equal(t, "other", <-order)
	assert.Zero(t, asked.Load())
	ready.Store(true)
	assert.Equal(t, []string{"first", "second"}, []string{<-order, <-order})
}

func TestOnlyALostContextEndsAPatientWatch(t *testing.T) {
	for patient, want := range map[bool]error{false: io.EOF, true: errs.ErrContextLost} {
		var p poller
		failures, outcome := []error{io.EOF, io.EOF, errs.ErrContextLost}, make(chan error, 1)
		p.add(0, &watch{guardsMemory: patient, done: func(err error) { outcome <- err }, poll: func() (_ bool, err error) {
			err, failures = failures[0], failures[1:]
			return false, err
		}})
		assert.Equal(t, want, <-outcome)
	}
}

func TestAbandonedWatchIsDropped(t *testing.T) {
	var p poller
	dropped := make(chan error, 1)
	w := &watch{poll: func() (bool, error) { return false, nil }, done: func(err error) { dropped <- err }}
	p.add(0, w)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, p.await(ctx, w, nil), context.Canceled)
	assert.Equal(t, errAbandoned, <-dropped)
}

func TestWorkerLeavesAStuckJobBehind(t *testing.T) {
	w := worker{stuckAfter: time.Millisecond}
	free, ran := make(chan struct{}), make(chan struct{})
	w.add(func() error { <-free; return nil })
	w.add(func() error { close(ran); return nil })
	flushed := w.flushed()
	<-ran
	select {
	case <-flushed:
		t.Error("a flush did not wait for the stuck job")
	case <-time.After(10 * time.Millisecond):
	}
	close(free)
	<-flushed
}

func TestPassEndsThoughWatchesKeepComing(t *testing.T) {
	p := poller{running: true} // so that no goroutine competes for them
	finished := 0
	var another func(error)
	another = func(error) {
		finished++
		p.add(0, &watch{poll: func() (bool, error) { return true, nil }, done: another})
	}
	another(nil)
	assert.True(t, p.pass(t.Context()))
	assert.Equal(t, 2, finished)
}
