// What a trampoline does around a driver call: it makes a context current and
// relaxes the capture mode, and then undoes both. All of it happens inside one
// cgo call, so the goroutine cannot change threads in between.

#ifndef CUGO_SCOPE_H
#define CUGO_SCOPE_H

#include <stdint.h>

// cugo_scope is shared by all calls on one driver in one mode, and never changes.
typedef struct {
	uintptr_t get_current;
	uintptr_t set_current;
	uintptr_t push_current;
	uintptr_t pop_current;
	uintptr_t exchange_mode;
	int32_t relax; // whether to switch to mode
	int32_t mode;
} cugo_scope;

typedef struct {
	uintptr_t ctx; // the context that another was pushed over, if any
	int32_t mode;
	int32_t relaxed; // whether to put back mode
} cugo_saved;

// cugo_enter returns a status. cugo_leave must follow, whatever that is.
__attribute__((noinline, unused))
static int32_t cugo_enter(uintptr_t scope, uintptr_t ctx, cugo_saved *saved) {
	const cugo_scope *s = (const cugo_scope *)scope;
	int32_t status;
	if (ctx) {
		uintptr_t current = 0;
		if ((status = ((int32_t (*)(uintptr_t *))s->get_current)(&current))) return status;
		if (current != ctx) {
			// The thread's context may have been destroyed since it was made current. Under a pushed one it
			// keeps its place, whereas replacing it would free it, and leave a dead handle to put back.
			if ((status = ((int32_t (*)(uintptr_t))(current ? s->push_current : s->set_current))(ctx))) return status;
			saved->ctx = current;
		}
	}
	if (s->relax) {
		saved->mode = s->mode;
		if ((status = ((int32_t (*)(int32_t *))s->exchange_mode)(&saved->mode))) return status;
		saved->relaxed = 1;
	}
	return 0;
}

// cugo_leave reports no failure: the call has had its effect by now, and an
// error would make the caller leak what it returned.
__attribute__((noinline, unused))
static void cugo_leave(uintptr_t scope, cugo_saved *saved) {
	const cugo_scope *s = (const cugo_scope *)scope;
	if (saved->relaxed) ((int32_t (*)(int32_t *))s->exchange_mode)(&saved->mode);
	// The call itself may have popped a context (cuCtxDestroy), or pushed one (cuCtxCreate).
	for (int pops = 0; saved->ctx && pops < 2; pops++) {
		uintptr_t current = 0;
		if (((int32_t (*)(uintptr_t *))s->get_current)(&current) == 0 && current == saved->ctx) break;
		if (((int32_t (*)(uintptr_t *))s->pop_current)(&current) || !current) break;
	}
}

#endif
