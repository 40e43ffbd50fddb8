// Package faults fails, on the simulator, each driver call of each public operation in turn.
//
// The failure must be reported with its status, to the caller or to the warning handler. Nothing
// may leak, earlier objects must still work, and so must the operation when it is tried again. A
// subtest's name says which call failed:
//
//	go test ./testsuite/faults -run 'TestEachCall/memory.Virtual.Grow/cuMemMap'
//
// Every exported function and method of core, memory and ipc needs a scenario here, or a place
// among those that are shown to make no driver call.
package faults
