package gpu

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cugo/cugo/internal/errs"
)

// The driver frees pinned and managed memory, unloads a module and closes a legacy handle only once every
// stream is idle, and no thread can queue work meanwhile. So these releases wait here, on a goroutine of
// their own, for a moment when that costs nothing. On a device that is never idle they go ahead when they
// are due, though never while a stream waits for a peer.

// How long a release waits for an idle device.
const (
	urgentAfter = time.Second
	// So that peers which come and go cause few pauses, what nobody waits for is put off for longer.
	overdueAfter = 10 * time.Second
)

type idleRelease struct {
	release func() error
	awaited func() bool // nil means yes
	added   time.Time
}

type idleReleases struct {
	mu              sync.Mutex
	jobs            []idleRelease
	hurried         bool
	added, finished uint64 // the goroutine runs while these differ
}

func (r *idleReleases) due() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, job := range r.jobs { // oldest first
		waited := time.Since(job.added)
		if waited < urgentAfter {
			break
		}
		if waited > overdueAfter || job.awaited == nil || job.awaited() {
			return true
		}
	}
	return r.hurried
}

// WhenDeviceIdle makes such a release in the background. awaited, unless it is nil, says whether anybody
// still waits for it, and must not block.
func (d *Device) WhenDeviceIdle(awaited func() bool, release func() error) {
	r := &d.idleReleases
	r.mu.Lock()
	defer r.mu.Unlock()
	r.jobs = append(r.jobs, idleRelease{release, awaited, time.Now()})
	if r.added++; r.added == r.finished+1 {
		go d.runIdleReleases()
	}
}

func (d *Device) runIdleReleases() {
	r := &d.idleReleases
	for more := true; more; {
		_ = Poll(context.Background(), func() (bool, error) { return d.block(), nil }) // has no error
		r.mu.Lock()
		jobs := r.jobs
		r.jobs, r.hurried = nil, false
		r.mu.Unlock()
		for _, job := range jobs {
			if err := job.release(); err != nil {
				go errs.Warn(err)
			}
		}
		d.unblock()
		r.mu.Lock()
		r.finished += uint64(len(jobs))
		more = r.finished < r.added
		r.mu.Unlock()
	}
}

// block reports whether the releases may run now. If so, other calls stay out of the driver until unblock.
func (d *Device) block() bool {
	overdue := d.idleReleases.due() || d.Lost() != nil // no stream of a lost context will be idle
	if !overdue && !d.idle() || !excludePeerWaits(overdue) {
		return false
	}
	if d.blocked.Store(true); !overdue && !d.idle() { // work may have been queued just before
		d.unblock()
		return false
	}
	return true
}

func (d *Device) unblock() {
	d.blocked.Store(false)
	allowPeerWaits()
}

// idle reports whether none of cugo's streams has work.
func (d *Device) idle() bool {
	return !WaitsForPeers() && !slices.ContainsFunc(d.allStreams(), func(s *Stream) bool {
		idle, err := s.Idle()
		if err != nil && d.Lost() == nil {
			go errs.Warn(err)
		}
		return !idle
	})
}

// Blocked reports whether AwaitUnblocked would wait.
func (d *Device) Blocked() bool { return d.blocked.Load() }

// AwaitUnblocked waits while such a release is inside the driver. It may be there for as long as a stream
// of other code is busy, which cugo cannot see, and a driver call made then could not be cancelled.
func (d *Device) AwaitUnblocked(ctx context.Context) error {
	if !d.blocked.Load() {
		return nil
	}
	return Poll(ctx, func() (bool, error) { return !d.blocked.Load(), nil })
}

// flushIdleReleases waits for the releases that are queued now, and reports whether there were any. With
// hurry they become due. Without, it gives up when it finds a stream busy.
func (d *Device) flushIdleReleases(ctx context.Context, hurry bool) (worked bool, err error) {
	r := &d.idleReleases
	r.mu.Lock()
	upTo, queued := r.added, r.finished < r.added
	r.hurried = r.hurried || hurry && len(r.jobs) > 0
	r.mu.Unlock()
	if !queued {
		return false, nil
	}
	err = Poll(ctx, func() (bool, error) {
		r.mu.Lock()
		worked = r.finished >= upTo
		r.mu.Unlock()
		return worked || !hurry && !d.idle(), nil
	})
	return worked, err
}
