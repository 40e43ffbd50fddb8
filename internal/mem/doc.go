// Package mem holds what memory allocates and ipc exports: pools, virtual memory,
// the process-wide tables of imports, and the staging of copies with Go memory.
package mem
