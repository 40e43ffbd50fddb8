//go:build linux && cgo && (amd64 || arm64)

#include <stdatomic.h>

#include "_cgo_export.h"
#include "thread.h"

enum { max_trusted = 64, last_capture_mode = 2 };

static _Thread_local cugo_thread self;
static atomic_uint_fast64_t threads;
static atomic_int fast;
static _Atomic uint64_t trusted[max_trusted];

int32_t cugo_sim_call(int index, uint64_t *args) {
	if (!self.id) self.id = ++threads;
	return cugoSimDispatch(index, &self, args);
}

int cugo_fast_get_current(uint64_t *ctx) {
	if (!fast || !ctx) return 0;
	*ctx = self.context;
	return 1;
}

int cugo_fast_set_current(uint64_t ctx) {
	if (!fast || !ctx) return 0;
	if (ctx == self.context) return 1;
	for (int i = 0; i < max_trusted; i++) {
		if (trusted[i] == ctx) {
			self.context = ctx;
			return 1;
		}
	}
	return 0;
}

int cugo_fast_exchange_mode(int32_t *mode) {
	if (!fast || !mode || *mode < 0 || *mode > last_capture_mode) return 0;
	int32_t old = self.capture_mode;
	self.capture_mode = *mode;
	*mode = old;
	return 1;
}

void cugo_sim_set_fast(int on) { fast = on; }

// A context that finds no free slot takes the slow path through Go.
void cugo_sim_trust(uint64_t ctx, int on) {
	for (int i = 0; i < max_trusted; i++) {
		uint64_t expected = ctx;
		atomic_compare_exchange_strong(&trusted[i], &expected, 0);
	}
	for (int i = 0; on && i < max_trusted; i++) {
		uint64_t expected = 0;
		if (atomic_compare_exchange_strong(&trusted[i], &expected, ctx)) return;
	}
}

void cugo_sim_host_fn(uintptr_t fn, uintptr_t data) { ((void (*)(uintptr_t))fn)(data); }

void cugo_sim_stream_callback(uintptr_t fn, uintptr_t stream, int32_t status, uintptr_t data) {
	((void (*)(uintptr_t, int32_t, uintptr_t))fn)(stream, status, data);
}
