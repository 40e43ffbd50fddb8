// Package memory gives buffers, the resources that allocate them, and copies.
//
// A [Buffer] knows every stream that has used it through cugo, and its memory is freed
// only after all of them, so it may be closed as soon as its work is queued. The
// garbage collector never frees one; core.CheckLeaks finds those left open.
//
// Errors match the kinds in package [github.com/cugo/cugo/core].
package memory
