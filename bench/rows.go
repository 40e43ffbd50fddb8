package main

import (
	"fmt"

	"github.com/cugo/cugo/bench/internal/report"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// The contenders.
const (
	cugo     = "cugo"
	plainC   = "C"
	cudaCore = "cuda.core"
	pyTorch  = "PyTorch"
)

// Sides that show where cugo's time goes.
const (
	bareCalls  = "bindings"    // the same driver calls, one cgo call each, and nothing else
	fromPinned = "pinned"      // the same copy with pinned memory in place of the slice
	exportOnly = "export only" // a send's work in the first process's driver
)

// A row is a piece of work and its target.
type row struct {
	name, work string
	python     bool // a Python peer takes part
	measure    func(*trial)
	checks     []report.Check
	slow       bool // it may take slowFactor times as long as other rows
	fresh      bool // it needs a partner that has done nothing yet
}

const slowFactor = 4

func atMost(limit float64, who string) report.Check {
	return report.Check{Kind: report.AtMost, Who: cugo, Against: who, Limit: limit}
}

func timesC(limit float64) report.Check { return atMost(limit, plainC) }

func fasterThan(who string, limit float64) report.Check {
	return report.Check{Kind: report.Faster, Who: cugo, Against: who, Limit: limit}
}

func allocs(limit float64) report.Check {
	return report.Check{Kind: report.Allocs, Who: cugo, Limit: limit}
}

func sizeName(size int) string {
	switch {
	case size >= gib:
		return fmt.Sprint(size/gib, "GiB")
	case size >= mib:
		return fmt.Sprint(size/mib, "MiB")
	}
	return fmt.Sprint(size/kib, "KiB")
}

func allRows() (rows []row) {
	add := func(name, work string, python bool, measure func(*trial), checks ...report.Check) {
		rows = append(rows, row{name: name, work: work, python: python, measure: measure, checks: checks})
	}
	add("launch", "launch a kernel with 3 arguments", true, launchRow(false), timesC(1.10), allocs(0))
	add("launch-typed", "the same through the method that cugo gen writes", false, typedLaunchRow, timesC(1.08), allocs(0))
	add("record", "record an event", true, recordRow, timesC(1.4), allocs(0))
	add("allocate-pool", "allocate and free 1 MiB of a pool", true, allocateRow(false), timesC(1.5), allocs(1))
	add("allocate-cache", "the same through a Cache", true, allocateRow(true), fasterThan(plainC, 4))
	add("allocate-arena", "free one of 10,000 buffers of mixed sizes in an Arena, and allocate another", false, allocateArenaRow,
		fasterThan(plainC, 4), atMost(1.3, fewLive))
	add("launch-parallel", "launch from 8 goroutines, or threads, on 8 streams", false, parallelRow, timesC(1.15))
	add("launch-wait", "launch, and wait with a cancellable context", true, launchRow(true), timesC(1.2))
	add("upload-256MiB", "copy a Go slice to the device", true, copyRow(256*mib, true), fasterThan(plainC, 4), atMost(1.4, fromPinned))
	add("download-256MiB", "copy from the device to a Go slice", true, copyRow(256*mib, false), fasterThan(plainC, 3), atMost(1.4, fromPinned))
	for _, size := range []int{4 * kib, 64 * kib, mib} {
		add("upload-"+sizeName(size), "copy a Go slice to the device, and wait", false, copyRow(size, true), timesC(1))
		add("download-"+sizeName(size), "copy from the device to a Go slice", false, copyRow(size, false), timesC(1))
	}
	add("send-arena", "allocate a new size from an Arena, send, receiver closes, sender learns of it and frees", true, sendArenaRow,
		fasterThan(cudaCore, 12), fasterThan(pyTorch, 20))
	for _, size := range []int{mib, gib} {
		add("send-pool-"+sizeName(size), "allocate, send, receiver imports and closes, sender learns of it and frees", true, sendRow(size, false), timesC(1.5))
		add("send-cache-"+sizeName(size), "the same through a Cache", true, sendRow(size, true), fasterThan(cudaCore, 5), fasterThan(pyTorch, 10))
	}
	for _, slots := range []int{1, 16, 64} {
		add(fmt.Sprint("ring-", slots), fmt.Sprintf("a frame through a %d-slot Ring, with a kernel on each side", slots), false, ringRow(slots), timesC(1.10), allocs(0))
	}
	add("python-round-trip", "a 1 MiB tensor from PyTorch to Go, and a new one back", true, withPython(roundTripRow),
		report.Check{Kind: report.Faster, Who: fromPython, Against: pyTorch, Limit: 5})
	for _, size := range []int{4 * kib, 8 * mib} {
		add("python-ring-"+sizeName(size), "a frame through a 64-slot Ring into PyTorch, with a kernel on each side", true,
			withPython(pythonRingRow(size)), report.Check{Kind: report.AtMost, Who: fromPython, Against: oneProcess, Limit: 1.5})
	}
	add("python-backlog", "Python's CPU time in a second, with closed messages behind a busy stream", true, withPython(backlogRow),
		report.Check{Kind: report.Excess, Who: withBacklog, Against: noBacklog, Limit: 50e6})
	add("import-virtual", "import, map and unmap 4 MiB of virtual memory", false, importRow, timesC(1.15))
	flat := report.Check{Kind: report.AtMost, Who: manyLive, Against: fewLive, Limit: 1.3}
	add("flat-buffers", "allocate buffers, then free them all", false, flatBuffersRow, flat)
	add("flat-leases", "send buffers, which the receiver holds and then closes", false, flatLeasesRow, flat)
	add("flat-imports", "import pool buffers, then close them all", false, flatImportsRow, flat)
	for _, name := range []string{"small", "mixed", "growing"} {
		add("reserved-"+name, "an Arena's peak of reserved bytes, over the peak of live ones", true, reservedRow(name), atMost(1, pyTorch))
	}
	add("idle", "the process's CPU time in an idle second", false, idleRow,
		report.Check{Kind: report.Excess, Who: withConns, Against: withoutConns, Limit: 1e6})
	return append(append(rows, storeRows()...), collectiveRow())
}
