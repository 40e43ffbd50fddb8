// Package loader opens shared libraries at run time, and holds what the
// generated bindings need to hand Go values to them.
package loader
