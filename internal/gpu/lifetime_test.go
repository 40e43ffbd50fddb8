package gpu

import (
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// These tests make no cgo call, because each one looks like a lock to the race detector.

// memory stands for an allocation. Its fields are plain, so that a free that is not ordered
// after every use is a data race.
type memory struct{ frees int }

func (m *memory) Free(*Alloc) error { m.frees++; return nil }

func together(jobs ...func()) {
	var group sync.WaitGroup
	for _, job := range jobs {
		group.Go(job)
	}
	group.Wait()
}

const rounds = 500

func TestGateHasOneLastLeaver(t *testing.T) {
	var g Gate
	require.True(t, g.Enter())
	g.Hold()
	assert.False(t, g.Leave())
	assert.False(t, g.Close())
	assert.False(t, g.Enter())
	assert.True(t, g.Leave())
	assert.False(t, g.Close())

	for range rounds {
		var g Gate
		var m memory
		use := func() {
			for i := 0; i < 20 && g.Enter(); i++ {
				runtime.Gosched()
				if m.frees != 0 {
					t.Error("used after its disposal")
				}
				if g.Leave() {
					m.frees++
				}
			}
		}
		shut := func() {
			if runtime.Gosched(); g.Close() {
				m.frees++
			}
		}
		together(use, shut, use, shut, use)
		require.Equal(t, 1, m.frees)
	}
}

func TestBufferIsFreedOnceAfterEveryUse(t *testing.T) {
	d := new(Device)
	for range rounds {
		var m memory
		b := NewBuffer(d, 0x1000, 64, 0, &m, nil)
		use := func() {
			s := &Stream{dev: d}
			view, err := b.View(8, 8)
			if err == nil && view.EnterOn(s) == nil {
				runtime.Gosched()
				if m.frees != 0 || !slices.Contains(view.alloc.Streams(), s) {
					t.Error("freed in use, or its stream was lost")
				}
				view.Leave()
			}
			_ = view.Close()
		}
		closing := func() { _ = b.Close() }
		together(use, use, closing, use, closing)
		require.NoError(t, d.flushReleases(t.Context(), true))
		require.Equal(t, 1, m.frees)
		require.ErrorIs(t, b.Enter(), errs.ErrClosed)
	}
}

func TestBorrowedBufferIgnoresClose(t *testing.T) {
	var m memory
	var a Alloc
	a.Init(new(Device), 0x1000, 64, 0, &m, nil)
	b := a.Borrowed(0, 64)
	require.NoError(t, b.Close())
	assert.True(t, b.Valid())
	require.NoError(t, errors.Join(b.Drop(), b.Drop()))
	assert.Equal(t, 1, m.frees)
}

type pin struct {
	recalls atomic.Int32
	answer  func() error
}

func (p *pin) Recall() error {
	if p.recalls.Add(1); p.answer != nil {
		return p.answer()
	}
	return nil
}

func TestPinsOutlastTheOwner(t *testing.T) {
	var m memory
	d := new(Device)
	b := NewBuffer(d, 0x1000, 64, 0, &m, nil)
	early, slow, quick := new(pin), new(pin), new(pin)
	quick.answer = func() error { return b.alloc.RemoveImporter(quick) }
	for _, p := range []*pin{early, slow, quick} {
		b.alloc.AddImporter(p)
	}
	require.NoError(t, errors.Join(b.alloc.RemoveImporter(early), b.Close()))
	assert.Equal(t, []int32{0, 1, 1}, []int32{early.recalls.Load(), slow.recalls.Load(), quick.recalls.Load()})
	assert.Zero(t, m.frees)
	assert.EqualValues(t, 1, d.recalled.Load())
	require.NoError(t, b.alloc.RemoveImporter(slow))
	assert.Equal(t, 1, m.frees)
	assert.Zero(t, d.recalled.Load())
}

func TestUnpinRacesWithClose(t *testing.T) {
	d := new(Device)
	for range rounds {
		var m memory
		b := NewBuffer(d, 0x1000, 64, 0, &m, nil)
		jobs := []func(){func() { _ = b.Close() }}
		for range 3 {
			p := new(pin)
			b.alloc.AddImporter(p)
			jobs = append(jobs, func() {
				if m.frees != 0 {
					t.Error("freed while pinned")
				}
				_ = b.alloc.RemoveImporter(p)
			})
		}
		together(jobs...)
		require.Equal(t, 1, m.frees)
		require.Zero(t, d.recalled.Load())
	}
}

func TestAllocRemembersItsStreams(t *testing.T) {
	d := new(Device)
	home, busy, done, late := &Stream{dev: d}, &Stream{dev: d}, &Stream{dev: d, drained: true}, &Stream{dev: d}
	a := NewBuffer(d, 0x1000, 64, 0, Nothing{}, home).alloc
	require.NoError(t, a.UseOn(home))
	assert.Same(t, home, a.SoleStream())
	require.NoError(t, errors.Join(a.UseOn(busy), a.UseOn(done), a.UseOn(busy)))
	assert.Nil(t, a.SoleStream())
	assert.Len(t, a.Streams(), 3)
	busy.gate.Close()
	done.gate.Close()
	require.NoError(t, a.UseOn(late))
	assert.True(t, slices.Equal([]*Stream{home, busy, late}, a.Streams()), "only a stream that is closed and drained is forgotten")
}

func TestExportIsMadeOnceItSucceeds(t *testing.T) {
	a, calls := Empty(new(Device), 0).alloc, 0
	export := func() (int, error) {
		if calls++; calls == 1 {
			return 0, io.EOF
		}
		return calls, nil
	}
	_, err := CachedExport(a, export)
	require.ErrorIs(t, err, io.EOF)
	for range 2 {
		v, err := CachedExport(a, export)
		require.NoError(t, err)
		assert.Equal(t, 2, v)
	}
}

func TestEventOutlivesARecordOnItsHomeStream(t *testing.T) {
	d := new(Device) // with no driver, so a destroy shows as an error
	s := &Stream{dev: d}
	open := func() *Event {
		e := &Event{dev: d}
		e.stream.Store(s)
		return e
	}
	require.ErrorIs(t, open().Close(), bindings.ErrNoDriver)

	destroyed := make(chan error, 1)
	errs.SetWarningHandler(func(err error) { destroyed <- err })
	defer errs.SetWarningHandler(nil)
	e := open()
	require.True(t, s.gate.enterToRecord())
	require.NoError(t, e.Close())
	require.NoError(t, d.flushReleases(t.Context(), true))
	require.Empty(t, destroyed)
	require.False(t, s.gate.leaveRecord())
	require.ErrorIs(t, <-destroyed, bindings.ErrNoDriver)
	require.ErrorIs(t, e.Record(s), errs.ErrClosed)
	require.False(t, s.gate.occupied())
}
