package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cugo/cugo/bench/internal/plainc"
	"github.com/cugo/cugo/bench/internal/report"
	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/store"
)

// The sides of the store's rows.
const (
	loadFile    = "load_file"
	fewTensors  = "3,000 tensors"
	manyTensors = "30,000 tensors"
	fewReaders  = "10 readers"
	manyReaders = "100 readers"
)

// storeRows come last, and the cold one last of all, so that the files are read from the disk only there.
func storeRows() (rows []row) {
	add := func(name, work string, measure func(*trial), checks ...report.Check) {
		rows = append(rows, row{name: name, work: work, python: true, slow: true, measure: measure, checks: checks})
	}
	add("store-load", "load 16 GB from the page cache, and commit it", loadRow, fasterThan(pyTorch, 4), timesC(1/0.8))
	add("store-attach", "open those 291 tensors", attachRow, report.Check{Kind: report.Within, Who: cugo, Limit: 5e6})
	add("python-attach", "the same, as PyTorch tensors", pythonAttachRow, report.Check{Kind: report.Faster, Who: fromPython, Against: loadFile, Limit: 100})
	add("store-tensors", "load and open one more small tensor", tensorsRow, report.Check{Kind: report.AtMost, Who: manyTensors, Against: fewTensors, Limit: 1.3})
	add("store-readers", "open the 16 GB for one more reader", readersRow, report.Check{Kind: report.AtMost, Who: manyReaders, Against: fewReaders, Limit: 1.3})
	add("store-load-cold", "load 16 GB from the disk, and commit it", coldLoadRow, timesC(1.11), report.Check{Kind: report.Host, Who: cugo, Limit: 512})
	rows[len(rows)-1].fresh = true // or its peak of host memory would count NCCL's, from another row
	return rows
}

// storeRole is the server and the writer.
func storeRole(t *trial, r request) steps {
	own(t, must(store.Listen(t.ctx, r.Path, store.ListenOptions{})))
	st := must(store.Dial(t.ctx, r.Path))
	return steps{"load": func(r request) { check(must(st.Load(t.ctx, "model", r.Path, t.dev, store.LoadOptions{})).Close()) }}
}

// storeTrial is a trial with a store in the partner.
type storeTrial struct {
	*trial
	scratch, socket string
}

type closer func() error

func (c closer) Close() error { return c() }

func (t *trial) withStore() storeTrial {
	scratch := must(os.MkdirTemp("", "cugo-store"))
	own(t, closer(func() error { return os.RemoveAll(scratch) }))
	socket := filepath.Join(scratch, "socket")
	t.ask(request{Role: "store", Path: socket})
	own(t, closer(func() error { return catch(func() { t.ask(request{}) }) }))
	return storeTrial{t, scratch, socket}
}

func (t storeTrial) load(path string) time.Duration {
	start := time.Now()
	t.ask(request{Step: "load", Path: path})
	return time.Since(start)
}

// attach does all that a new worker does.
func (t storeTrial) attach() *store.Entry {
	entry := must(must(store.Dial(t.ctx, t.socket)).Open(t.ctx, "model", t.dev))
	must(entry.Tensors())
	return entry
}

// verify checks the first word of each tensor.
func (t storeTrial) verify() {
	entry := own(t.trial, t.attach())
	for _, tensor := range must(entry.Tensors()) {
		expect("the first word of a tensor", fmt.Sprint(t.firstWord(t.s, tensor.Buffer)), strings.TrimPrefix(tensor.Name, "model.weight."))
	}
}

// loadInC sets up C's reading of whole files into one buffer, with 8 threads and with 16.
func (t *trial) loadInC(flags int) (few, many side) {
	const pieceSize = 8 * mib
	var pieces []plainc.Piece
	total := 0
	t.files.each(func(file *os.File, size int64) {
		fd := own(t, must(os.OpenFile(file.Name(), flags, 0))).Fd()
		for at := int64(0); at < size; at += pieceSize {
			pieces = append(pieces, plainc.Piece{FD: uint64(fd), Offset: uint64(at), Size: uint64(min(pieceSize, size-at)), Device: uint64(total)})
			total += pieceSize
		}
	})
	target := own(t, must(memory.Plain().Alloc(t.s, total)))
	for i := range pieces {
		pieces[i].Device += uint64(target.Ptr())
	}
	streams := make([]bindings.Stream, 2*t.scaled(16, 2)) // two for each thread
	for i := range streams {
		streams[i] = own(t, must(t.dev.NewStream())).Handle()
	}
	pinned := must(memory.Slice[byte](own(t, must(memory.Pinned().Alloc(t.s, len(streams)*pieceSize)))))
	with := func(streams []bindings.Stream) side {
		return side{who: plainC, run: func(int) time.Duration {
			return must(plainc.LoadFiles(t.dev.Context(), streams, pinned[:len(streams)*pieceSize], pieces))
		}}
	}
	return with(streams[:len(streams)/2]), with(streams)
}

// compareLoads times cugo and both of C's ways, of which it keeps the faster.
func (t storeTrial) compareLoads(rounds int, folder string, flags int) {
	few, many := t.loadInC(flags)
	t.sample(rounds, 1, side{who: cugo, run: func(int) time.Duration { return t.load(folder) }}, few, many)
	first := len(t.figures) - 2
	faster := slices.MinFunc(t.figures[first:], func(a, b report.Figure) int { return cmp.Compare(a.Median, b.Median) })
	t.figures = append(t.figures[:first], faster)
}

// inPython times a function of with_store.py.
func (t *trial) inPython(who, work, path string, rounds int) {
	c := t.peers.children[pyTorch]
	if c.broken != nil {
		t.notes = append(t.notes, fmt.Sprintf("%s: %v", pyTorch, c.broken))
		return
	}
	t.sample(rounds, 1, side{who: who, run: func(int) time.Duration { return t.askPython(peerWork{Work: work, Paths: []string{path}}, func() {}) }})
}

func loadRow(plain *trial) {
	folder, t := plain.checkpoint(), plain.withStore()
	t.compareLoads(5, folder, os.O_RDONLY)
	t.verify()
	t.inPython(pyTorch, "load_through_cpu", folder, 1)
}

func coldLoadRow(plain *trial) {
	folder, t := plain.checkpoint(), plain.withStore()
	t.files.evict() // neither side's reads bring them back
	t.compareLoads(1, folder, syscall.O_DIRECT)
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", t.partner.cmd.Process.Pid)))
	peak := must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1])))
	t.figures[0].HostMiB = float64(peak / kib)
	t.verify()
}

// readers opens the entry n times, and then closes it as often.
func (t storeTrial) readers(n int) time.Duration {
	entries, start := make([]*store.Entry, n), time.Now()
	for i := range entries {
		entries[i] = t.attach()
	}
	took := time.Since(start)
	for _, entry := range entries {
		check(entry.Close())
	}
	check(t.dev.Sync(t.ctx))
	return took
}

func attachRow(plain *trial) {
	folder, t := plain.checkpoint(), plain.withStore()
	t.load(folder)
	t.sample(21, 1, side{who: cugo, run: t.readers})
	t.verify()
}

func pythonAttachRow(plain *trial) {
	folder, t := plain.checkpoint(), plain.withStore()
	t.load(folder)
	t.inPython(loadFile, "load_to_gpu", folder, 1)
	t.inPython(fromPython, "attach", t.socket, 11)
}

func readersRow(plain *trial) {
	folder, t := plain.checkpoint(), plain.withStore()
	t.load(folder)
	t.sample(3, 0, side{fewReaders, t.readers, t.scaled(10, 1)}, side{manyReaders, t.readers, t.scaled(100, 10)})
}

func tensorsRow(plain *trial) {
	t := plain.withStore()
	of := func(who string, count int) side {
		path, sizes := filepath.Join(t.scratch, fmt.Sprint(count)), make([]int, count)
		for i := range sizes {
			sizes[i] = 4 * kib
		}
		writeShard(path, 0, sizes)
		return side{who, func(int) time.Duration { return t.load(path) + t.readers(1) }, count}
	}
	t.sample(3, 0, of(fewTensors, t.scaled(3000, 30)), of(manyTensors, t.scaled(30000, 300)))
	t.verify()
}
