// Package model runs random programs on several goroutines, and compares what the device holds with
// a model of it. The programs allocate, view, grow, export, import, send, capture, launch and close.
// After each, the process must be back at its baseline.
//
// The flags are those of pgregory.net/rapid. A failure prints its program and its seed, which fixes
// the program but not the order in which its goroutines run.
//
//	go test -race ./testsuite/model -rapid.checks=5000
//	go test -race ./testsuite/model -rapid.seed=123 -count=20
package model
