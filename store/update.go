package store

import (
	"context"
	"errors"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/internal/sys"
)

// WaitNewer waits until another version is current, and describes it. [Entry.Update] moves to it. The wait goes on if the
// entry is removed, and ends with [core.ErrClosed] if it is closed.
func (e *Entry) WaitNewer(ctx context.Context) (info Info, err error) {
	err = e.untilClosed(ctx, func(ctx context.Context) error {
		e.mu.Lock()
		asked := storewire.Message{Op: storewire.Wait, Name: e.version.Name, Device: e.version.Device, ID: e.version.ID}
		e.mu.Unlock()
		conn, m, err := e.client.call(ctx, asked)
		if err != nil {
			return err
		}
		sys.Close(m.FDs...)
		conn.Close()
		info = infoOf(m)
		return nil
	})
	return info, err
}

// untilClosed makes a call whose context also ends at Close.
func (e *Entry) untilClosed(ctx context.Context, call func(context.Context) error) error {
	if ctx == nil {
		return errs.Missing("context")
	}
	if err := e.lock(); err != nil {
		return err
	}
	e.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.open, cancel)()
	err := call(ctx)
	if err != nil && e.open.Err() != nil {
		return errs.Closed("entry")
	}
	return err
}

// move runs a change of what is mapped, one at a time.
func (e *Entry) move(ctx context.Context, change func(context.Context) error) error {
	return e.untilClosed(ctx, func(ctx context.Context) error {
		select {
		case e.moving <- struct{}{}:
			defer func() { <-e.moving }()
			return change(ctx)
		case <-ctx.Done():
			return errs.Cancelled(ctx)
		}
	})
}

// Update puts the current version at the same addresses, so buffers and captured graphs stay valid. It first waits for the
// work that is queued on them, and meanwhile more fails with [ErrAsleep]. It does nothing if that version is mapped. An entry
// that is asleep takes note of the version, and sleeps on.
//
// If the tensors differ in name, type, shape or ties, the error matches [ErrLayout] and says how; open the entry anew.
// After that error, [ErrNotFound], or the end of ctx, the entry is as it was.
func (e *Entry) Update(ctx context.Context) error {
	return e.move(ctx, func(ctx context.Context) error { return e.update(ctx, !e.asleep) })
}

func (e *Entry) update(ctx context.Context, mapIt bool) error {
	f, err := e.client.open(ctx, e.Info().Name, e.dev)
	if err != nil {
		return err
	}
	e.mu.Lock()
	same, old := e.release != nil && f.version.ID == e.version.ID, e.site.manifest
	e.mu.Unlock()
	if differing := differences(old, f.manifest); differing != "" {
		err = errs.Errorf(ErrLayout, "version %d of entry %q has another layout: %s", f.version.Version, f.version.Name, differing)
	} else if f.memory.Size() > e.site.reservation.Size() {
		err = errs.Errorf(ErrLayout, "version %d of entry %q has more memory than its addresses hold", f.version.Version, f.version.Name)
	} else if mapIt && !same {
		if err = e.unmap(ctx); err == nil {
			err = e.site.reservation.Map(f.memory)
		}
	}
	if err == nil && !same {
		err = e.lock()
	}
	if err != nil || same {
		return errors.Join(err, f.discard())
	}
	e.version, e.site.manifest = f.version, f.manifest
	if !mapIt {
		e.mu.Unlock()
		return f.discard()
	}
	e.release, e.asleep = f.release, false
	e.mu.Unlock()
	return f.memory.Close()
}

// Sleep waits for the work that is queued on the entry's buffers, and lets go of its memory. It keeps the addresses, and
// until [Entry.Wake] work on them fails with [ErrAsleep]. An entry that is asleep cannot refill a server.
func (e *Entry) Sleep(ctx context.Context) error {
	return e.move(ctx, func(ctx context.Context) error {
		err := e.unmap(ctx)
		e.asleep = e.asleep || err == nil
		return err
	})
}

// Wake ends a sleep with the version that is current now, and fails as [Entry.Update] does. It leaves an entry that is
// awake as it is.
func (e *Entry) Wake(ctx context.Context) error {
	return e.move(ctx, func(ctx context.Context) error {
		e.mu.Lock()
		mapped := e.release != nil
		e.mu.Unlock()
		if mapped {
			return nil
		}
		return e.update(ctx, true)
	})
}

func (e *Entry) unmap(ctx context.Context) error {
	if err := e.site.reservation.Unmap(ctx); err != nil {
		return err
	}
	e.letGo()
	return nil
}

func (e *Entry) letGo() {
	e.mu.Lock()
	release := e.release
	e.release = nil
	e.mu.Unlock()
	if release != nil {
		release()
	}
}
