// Package entry has a C entry point for every driver function. Each one calls
// the Go handler that the simulator has set for it.
package entry
