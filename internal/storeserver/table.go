package storeserver

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/internal/sys"
)

const (
	// MaxEntries bounds the entries that have memory.
	MaxEntries = 4096
	// maxRecords bounds those and the ones that were removed or lost, of which the oldest are forgotten.
	maxRecords = 2 * MaxEntries
)

type key struct{ name, device string }

func keyOf(m *storewire.Message) key { return key{m.Name, m.Device} }

// record is what the server knows of an entry. With no ID it has been removed. With an ID and no FDs it is lost: an
// earlier server had it, and no reader has given it back yet.
type record struct {
	storewire.Message
	readers map[*storewire.Conn]struct{}
	changed int // when, by the table's own clock
}

func (r *record) live() bool { return r != nil && r.FDs != nil }

// entry describes it to a client, with no files.
func (r *record) entry() storewire.Message {
	return storewire.Message{
		Op: storewire.Entry, Name: r.Name, Device: r.Device, ID: r.ID, Version: r.Version,
		Size: r.Size, Tensors: r.Tensors, Chunks: r.Chunks, Readers: len(r.readers),
	}
}

// table is the records, and the file that tells the next server which versions are current.
type table struct {
	path    string
	records map[key]*record
	clock   int
}

func (t *table) sorted() []*record {
	return slices.SortedFunc(maps.Values(t.records), func(a, b *record) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Device, b.Device))
	})
}

// inherit adds a record of an earlier server, without the fields that a record does not have. After an error its files
// are still the caller's.
func (t *table) inherit(m storewire.Message) error {
	if err := m.CheckRecord(); err != nil {
		return err
	}
	m.Readers, m.Resume, m.Code, m.Text = 0, false, "", ""
	t.adopt(m)
	return nil
}

// adopt adds a record, as the most recently changed.
func (t *table) adopt(m storewire.Message) {
	t.clock++
	t.records[keyOf(&m)] = &record{Message: m, changed: t.clock}
}

// load reads the file, and reports whether an earlier server left one.
func (t *table) load() (found bool, err error) {
	info, err := os.Lstat(t.path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if !info.Mode().IsRegular() || sys.Owner(info) != os.Geteuid() {
		return false, fmt.Errorf("%q is not a file of this user's", t.path)
	}
	text, err := os.ReadFile(t.path)
	for line := range strings.Lines(string(text)) {
		m, err := storewire.Decode([]byte(line))
		if err == nil {
			err = t.inherit(m)
		}
		if err != nil {
			return true, fmt.Errorf("%q is damaged (%w); remove it", t.path, err)
		}
	}
	return true, err
}

// save replaces the file. It is not synced: what it describes does not outlive the machine's uptime.
func (t *table) save() error {
	file, err := os.CreateTemp(filepath.Dir(t.path), filepath.Base(t.path)+".*")
	if err != nil {
		return err
	}
	var text []byte
	for _, r := range slices.SortedFunc(maps.Values(t.records), func(a, b *record) int { return a.changed - b.changed }) {
		text = append(append(text, r.stored().Encode()...), '\n')
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), t.path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // the first error is the cause
	}
	return err
}

// stored is the record as the file, or the next server, gets it.
func (r *record) stored() storewire.Message {
	m := r.Message
	m.Op = storewire.Record
	return m
}

// replace makes some records current, in the file first. It tells the readers of those that they replace.
func (t *table) replace(updates ...storewire.Message) error {
	before := maps.Clone(t.records)
	for _, m := range updates {
		if old := before[keyOf(&m)]; old != nil && old.ID != m.ID {
			m.Earlier = old.Earlier
			if old.ID != "" {
				m.Earlier = append([]storewire.Past{{ID: old.ID, Version: old.Version}}, old.Earlier[:min(len(old.Earlier), storewire.MaxEarlier-1)]...)
			}
		}
		t.adopt(m)
	}
	err := t.makeRoom()
	if err == nil {
		err = t.save()
	}
	if err != nil {
		t.records = before
		return err
	}
	for _, m := range updates {
		if old := before[keyOf(&m)]; old != nil {
			old.end(true)
		}
	}
	return nil
}

func (t *table) makeRoom() error {
	var idle []*record
	for _, r := range t.records {
		if !r.live() {
			idle = append(idle, r)
		}
	}
	if len(t.records)-len(idle) > MaxEntries {
		return fmt.Errorf("the store is at its limit of %d entries", MaxEntries)
	}
	slices.SortFunc(idle, func(a, b *record) int { return a.changed - b.changed })
	for _, r := range idle[:max(len(t.records)-maxRecords, 0)] {
		delete(t.records, keyOf(&r.Message))
	}
	return nil
}

// end lets go of the record's readers and files. A reader's socket has room for the notice, which stays there even if
// the reader is stopped and the server is killed.
func (r *record) end(stale bool) {
	for conn := range r.readers {
		if stale {
			_ = conn.TrySend(storewire.Message{Op: storewire.Stale}) // it may have gone
		}
		conn.Close()
	}
	discard(r.FDs)
	r.readers, r.FDs = nil, nil
}

// discard closes files in the background: that frees gigabytes, and a client can send one whose close blocks.
func discard(fds []int) {
	if len(fds) > 0 {
		go sys.Close(fds...)
	}
}
