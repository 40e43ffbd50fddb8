package storeserver

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/cugo/cugo/internal/conn"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/storewire"
)

// client is one connection. What is sent to it under the server's lock never waits, so a client that does not read
// holds up nobody.
type client struct {
	*Server
	conn    *storewire.Conn
	request storewire.Message
	peer    conn.Peer
	present context.Context // ends when the client hangs up, or the server stops
	pings   chan struct{}
}

func (c *client) answer() error {
	handle, known := map[storewire.Op]func() error{
		storewire.Hello: c.hello, storewire.List: c.list, storewire.Describe: c.open, storewire.Open: c.open,
		storewire.Claim: c.claim, storewire.Wait: c.wait, storewire.Commit: c.commit, storewire.Restore: c.restore,
		storewire.Remove: c.remove, storewire.Replace: c.handOver,
	}[c.request.Op]
	if !known {
		return errs.Invalid("there is no request %.32q", string(c.request.Op))
	}
	c.mu.Lock()
	c.requests[string(c.request.Op)]++
	c.mu.Unlock()
	if c.request.Op != storewire.Replace {
		c.listen()
	}
	return handle()
}

// listen watches for the client's hang-up, and its pings.
func (c *client) listen() {
	present, leave := context.WithCancel(c.ctx)
	c.present, c.pings = present, make(chan struct{}, 1)
	c.tasks.Go(func() {
		defer leave()
		for {
			m, err := c.conn.Recv(present)
			if discard(m.FDs); err != nil || m.Op != storewire.Ping {
				return
			}
			select {
			case c.pings <- struct{}{}:
			default:
			}
		}
	})
}

// when calls act under the lock, once ready is true there.
func (c *client) when(ready func() bool, act func() error) error {
	for {
		c.mu.Lock()
		if c.replaced || c.ctx.Err() != nil { // the client asks the next server
			c.mu.Unlock()
			return context.Canceled
		}
		if ready() {
			defer c.mu.Unlock()
			return act()
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-c.present.Done():
			return context.Canceled
		}
	}
}

func always() bool { return true }

func (c *client) record() *record { return c.table.records[keyOf(&c.request)] }

// known reports whether an entry that has no memory is no longer expected back from a reader.
func (c *client) known(r *record) bool { return c.refilled || r == nil || r.live() || r.ID == "" }

func (c *client) hello() error { return c.conn.TrySend(storewire.Message{Op: storewire.OK}) }

func (c *client) list() error {
	allKnown := func() bool {
		for _, r := range c.table.records {
			if !c.known(r) {
				return false
			}
		}
		return true
	}
	if err := c.when(allKnown, func() error { return nil }); err != nil {
		return err
	}
	for _, m := range append(c.Entries(), storewire.Message{Op: storewire.OK}) {
		ctx, cancel := context.WithTimeout(c.present, patience)
		err := c.conn.Send(ctx, m)
		if cancel(); err != nil {
			return context.Canceled
		}
	}
	return nil
}

func (c *client) notFound() error {
	var elsewhere []string
	for _, r := range c.table.sorted() {
		if r.live() && r.Name == c.request.Name {
			elsewhere = append(elsewhere, r.Device)
		}
	}
	err := errs.Errorf(errNotFound, "the store has no entry %q", c.request.Name)
	if len(elsewhere) > 0 {
		return errs.Hint(errs.Errorf(errNotFound, "entry %q is not on %s", c.request.Name, c.request.Device), "it is on %s", strings.Join(elsewhere, ", "))
	} else if r := c.record(); r != nil && r.ID != "" {
		return errs.Hint(err, "its version %d was lost with an earlier server, since no reader has given it back", r.Version)
	}
	return err
}

// enrol sends the entry, with some of its files, and counts the client among its readers.
func (c *client) enrol(r *record, fds []int) error {
	entry := r.entry()
	entry.FDs = fds
	entry.Readers++
	if err := c.conn.TrySend(entry); err != nil {
		return err
	}
	if r.readers == nil {
		r.readers = map[*storewire.Conn]struct{}{}
	}
	r.readers[c.conn] = struct{}{}
	return nil
}

// stay keeps an enrolled reader's connection until either side ends it.
func (c *client) stay(err error) error {
	c.mu.Lock()
	r, enrolled := c.record(), false
	if r != nil {
		_, enrolled = r.readers[c.conn]
	}
	c.mu.Unlock()
	if enrolled {
		<-c.present.Done()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(r.readers, c.conn)
	}
	return err
}

func (c *client) open() error {
	if err := c.request.CheckKey(); err != nil {
		return err
	}
	return c.stay(c.when(func() bool { return c.known(c.record()) }, func() error {
		r := c.record()
		switch {
		case !r.live():
			return c.notFound()
		case c.request.Op == storewire.Describe:
			entry := r.entry()
			entry.FDs = r.FDs[:1]
			return c.conn.TrySend(entry)
		}
		return c.enrol(r, r.FDs)
	}))
}

// claim is open, except that one client at a time is told to create a missing entry.
func (c *client) claim() error {
	if err := c.request.CheckKey(); err != nil {
		return err
	}
	k, granted := keyOf(&c.request), false
	err := c.when(func() bool { return c.request.Resume || c.record().live() || c.refilled && c.claims[k] == 0 }, func() error {
		if r := c.record(); r.live() && !c.request.Resume {
			return c.enrol(r, r.FDs)
		}
		c.claims[k]++
		granted = true
		return c.conn.TrySend(storewire.Message{Op: storewire.Granted})
	})
	if !granted {
		return c.stay(err)
	}
	defer c.update(func() {
		if c.claims[k]--; c.claims[k] == 0 {
			delete(c.claims, k)
		}
	})
	for err == nil {
		select {
		case <-c.pings:
		case <-c.present.Done():
			return nil
		case <-time.After(patience):
			c.Logger.Warn("a silent writer has lost its claim", "name", k.name, "pid", c.peer.PID)
			return nil
		}
	}
	return err
}

func (c *client) wait() error {
	if err := c.request.CheckKey(); err != nil {
		return err
	}
	newer := func() bool { return c.record().live() && c.record().ID != c.request.ID }
	return c.when(newer, func() error { return c.conn.TrySend(c.record().entry()) })
}

// content is the request as a record has it.
func (c *client) content(version int) storewire.Message {
	m := &c.request
	return storewire.Message{Name: m.Name, Device: m.Device, ID: m.ID, Version: version, Size: m.Size, Tensors: m.Tensors, Chunks: m.Chunks, FDs: m.FDs}
}

// keep makes the request's version current, and the client its reader.
func (c *client) keep(m storewire.Message, event string) error {
	if r := c.record(); r == nil || r.ID != m.ID {
		if err := c.table.replace(m); err != nil {
			return err
		}
	} else if !r.live() {
		m.Version, m.Earlier, m.Restored = r.Version, r.Earlier, r.Restored
		r.Message = m
	} else {
		return c.enrol(r, nil)
	}
	c.request.FDs = nil
	c.wake()
	c.Logger.Info(event, "name", m.Name, "device", m.Device, "version", m.Version, "bytes", m.Size, "pid", c.peer.PID)
	return c.enrol(c.record(), nil)
}

func (c *client) commit() error {
	if err := c.request.CheckEntry(); err != nil {
		return err
	}
	return c.stay(c.when(always, func() error {
		r := c.record()
		if r == nil {
			return c.keep(c.content(1), "committed")
		}
		if i := slices.IndexFunc(r.Earlier, func(p storewire.Past) bool { return p.ID == c.request.ID }); i >= 0 {
			return c.conn.TrySend(storewire.Message{Op: storewire.Stale, Version: r.Earlier[i].Version})
		}
		if err := storewire.CheckVersion(r.Version + 1); err != nil && r.ID != c.request.ID {
			return err
		}
		return c.keep(c.content(r.Version+1), "committed")
	}))
}

// restore takes an entry back from a reader, unless it is known not to be current. Where the last server's file is
// gone, only readers vouch for an entry, and the highest version counts.
func (c *client) restore() error {
	if err := c.request.CheckEntry(); err != nil {
		return err
	}
	return c.stay(c.when(always, func() error {
		r, m := c.record(), c.content(c.request.Version)
		if m.Restored = true; r == nil || r.ID == m.ID || r.Restored && m.Version > r.Version {
			return c.keep(m, "restored")
		}
		return c.conn.TrySend(storewire.Message{Op: storewire.Stale})
	}))
}

// remove takes a name off every device. An entry that is lost can then no longer come back.
func (c *client) remove() error {
	if err := storewire.CheckName(c.request.Name); err != nil {
		return err
	}
	return c.when(always, func() error {
		var removed []storewire.Message
		for _, r := range c.table.records {
			if r.Name == c.request.Name && r.ID != "" {
				removed = append(removed, storewire.Message{Name: r.Name, Device: r.Device, Version: r.Version})
			}
		}
		if len(removed) == 0 {
			return c.notFound()
		}
		if err := c.table.replace(removed...); err != nil {
			return err
		}
		c.wake()
		c.Logger.Info("removed", "name", c.request.Name, "pid", c.peer.PID)
		return c.hello()
	})
}
