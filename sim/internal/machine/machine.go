// Package machine holds what simulated processes have in common: physical
// memory, and the knowledge of who keeps it alive.
//
// A machine is one huge sparse memfd. Each allocation is a range of it that is
// never reused, and whoever keeps a range alive holds a shared open-file-
// description lock on it. The kernel therefore does the reference counting: a
// killed process lets go of everything, a descriptor in flight keeps its
// memory, no lock that a stopped process holds blocks another, and nothing has
// a name on any file system.
//
// Only the doorbell methods are safe for concurrent use.
package machine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cugo/cugo/internal/sys"
)

// MaxDevices is the number of devices that a machine has room for.
const MaxDevices = 16

// Granule divides the offset and size of every extent. No supported page size is larger.
const Granule = 64 << 10

// A Zone is a part of the machine whose use is counted on its own.
type Zone int

// The zones that belong to no device.
const (
	ControlZone Zone = iota // records of events and pools
	HostZone                // pinned and managed memory
	firstDeviceZone
	zones = firstDeviceZone + MaxDevices
)

// DeviceZone returns the zone of the physical device with the given index.
func DeviceZone(index int) Zone { return firstDeviceZone + Zone(index) }

func (z Zone) start() int64 { return int64(z+1) * zoneSize }

const (
	magic    = 0x316d69736f677563
	zoneSize = 1 << 54
	markBase = 1 << 59 // one lockable byte for each process, and for each byte of data
	metaBase = 1 << 60 // an extent's Meta lies this far after its data
	fileSize = 1 << 61
)

// The ways in which reaching memory fails.
var (
	ErrFull    = errors.New("the simulated memory is full")
	ErrForeign = errors.New("not a handle of the simulated driver")
	ErrGone    = errors.New("the memory has been released")
)

type header struct {
	magic, id uint64
	serial    atomic.Uint64
	bell      atomic.Uint32
	sleepers  atomic.Int32
	next      [zones]atomic.Int64
}

// A file is this process's connection to one machine, its own or another's.
type file struct {
	id    uint64
	fd    int           // the description that carries this process's locks
	users int           // extents and marks
	holds map[int64]int // by offset; the kernel does not count a description's locks
}

// A Machine is this process's membership of a simulated machine.
type Machine struct {
	home   *file
	probe  int // a description with no lasting locks, which so sees everyone's
	header *header
	files  map[uint64]*file
	pid    uint32
	token  uint64
	last   [zones]struct{ used, next int64 } // at the last census
}

// Open joins the machine at address, as given by [Machine.Address]. If there
// is none, or it cannot be reached, it starts a new one.
func Open(address string) (*Machine, error) {
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return nil, fmt.Errorf("the simulator needs /proc: %w", err)
	}
	pid, err := strconv.ParseUint(self, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("reading /proc/self: %w", err)
	}
	m := &Machine{files: map[uint64]*file{}, pid: uint32(pid)}
	var at locator
	if _, err := fmt.Sscanf(address, "%x:%d:%d", &at.Machine, &at.PID, &at.FD); err == nil {
		m.home, _ = m.locate(at)
	}
	if m.home == nil {
		if m.home, err = m.create(); err != nil {
			return nil, fmt.Errorf("creating the simulated machine's memory: %w", err)
		}
	}
	m.home.users++
	if m.probe, err = sys.Reopen(m.home.fd); err != nil {
		m.put(m.home)
		return nil, fmt.Errorf("reopening the simulated machine's memory: %w", err)
	}
	page, err := sys.MapShared(m.probe, 0, Granule)
	if err != nil {
		sys.Close(m.probe)
		m.put(m.home)
		return nil, fmt.Errorf("mapping the simulated machine's memory: %w", err)
	}
	m.header = (*header)(unsafe.Pointer(&page[0]))
	m.token = m.header.serial.Add(1)
	if err := m.home.hold(markBase+int64(m.token), 1); err != nil {
		return nil, fmt.Errorf("locking the simulated machine's memory: %w", err)
	}
	for z := range zones {
		m.Used(z)
	}
	return m, nil
}

func (m *Machine) create() (*file, error) {
	fd, err := sys.Memfd("cugo-sim", fileSize, false)
	if err != nil {
		return nil, err
	}
	id := [2]uint64{magic, rand.Uint64()}
	if err := sys.Pwrite(fd, bytesOf(&id), 0); err != nil {
		sys.Close(fd)
		return nil, err
	}
	return m.add(id[1], fd), nil
}

// Address names the machine to other processes for as long as this one lives.
func (m *Machine) Address() string { return fmt.Sprintf("%x:%d:%d", m.home.id, m.pid, m.probe) }

// Bell returns the state of the doorbell, for [Machine.Sleep].
func (m *Machine) Bell() uint32 { return m.header.bell.Load() }

// Ring wakes the sleepers of every process on the machine.
func (m *Machine) Ring() {
	m.header.bell.Add(1)
	if m.header.sleepers.Load() > 0 {
		sys.FutexWake(&m.header.bell)
	}
}

// Sleep returns after d, or sooner if the doorbell has rung since it read as seen.
func (m *Machine) Sleep(seen uint32, d time.Duration) {
	m.header.sleepers.Add(1)
	sys.FutexWait(&m.header.bell, seen, d)
	m.header.sleepers.Add(-1)
}

// Used returns the bytes of a zone that anyone keeps alive, and gives the pages
// of the rest back to the system.
func (m *Machine) Used(z Zone) int64 {
	next := m.header.next[z].Load()
	used := m.census(z.start(), z.start()+next)
	m.last[z].used, m.last[z].next = used, next
	return used
}

func (m *Machine) census(from, to int64) (used int64) {
	for from < to {
		l := sys.FindLock(m.probe, from, to-from)
		if l.Kind == sys.Unlocked {
			m.sweep(from, to-from)
			break
		}
		start, end := max(l.Start, from), min(l.Start+l.Len, to)
		if l.Kind == sys.ReadLock {
			used += end - start
		}
		used += m.census(from, start)
		from = end
	}
	return used
}

// sweep discards a range unless somebody holds part of it.
func (m *Machine) sweep(off, size int64) {
	if lock(m.probe, sys.WriteLock, off, size) != nil {
		return
	}
	// A failure only leaves pages in place until the machine ends.
	_ = sys.PunchHole(m.probe, metaBase+off, size)
	_ = sys.PunchHole(m.probe, off, size)
	_ = lock(m.probe, sys.Unlocked, off, size)
}

func (m *Machine) add(id uint64, fd int) *file {
	f := &file{id: id, fd: fd, holds: map[int64]int{}}
	m.files[id] = f
	return f
}

func (m *Machine) put(f *file) {
	if f.users--; f.users == 0 {
		delete(m.files, f.id)
		sys.Close(f.fd)
	}
}

func (f *file) hold(off, size int64) error {
	if f.holds[off] == 0 {
		if err := lock(f.fd, sys.ReadLock, off, size); err != nil {
			return err
		}
	}
	f.holds[off]++
	return nil
}

// drop undoes one hold, and reports whether it was this process's last.
func (f *file) drop(off, size int64) bool {
	if f.holds[off]--; f.holds[off] > 0 {
		return false
	}
	delete(f.holds, off)
	_ = lock(f.fd, sys.Unlocked, off, size)
	return true
}

func (f *file) heldByOthers(off int64) bool {
	return sys.FindLock(f.fd, off, 1).Kind == sys.ReadLock
}

func lock(fd int, kind sys.LockKind, off, size int64) error {
	return sys.SetLock(fd, sys.RangeLock{Kind: kind, Start: off, Len: size})
}

func bytesOf[T any](p *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(p)), unsafe.Sizeof(*p)) }
