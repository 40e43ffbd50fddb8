// The C side of the simulator's entry points.

#ifndef CUGO_THREAD_H
#define CUGO_THREAD_H

#include <stdint.h>

// cugo_thread has the layout of Thread.
typedef struct {
	uint64_t context;
	int32_t capture_mode;
	int32_t depth;
	uint64_t stack[32];
	uint64_t words[4];
	uint64_t id;
} cugo_thread;

// cugo_sim_call runs the Go handler of the symbol with this index.
int32_t cugo_sim_call(int index, uint64_t *args);
void *cugo_sim_entry(int index);

// Each of these returns whether it has answered the call, with success.
int cugo_fast_get_current(uint64_t *ctx);
int cugo_fast_set_current(uint64_t ctx);
int cugo_fast_exchange_mode(int32_t *mode);

void cugo_sim_set_fast(int on);
void cugo_sim_trust(uint64_t ctx, int on);
void cugo_sim_host_fn(uintptr_t fn, uintptr_t data);
void cugo_sim_stream_callback(uintptr_t fn, uintptr_t stream, int32_t status, uintptr_t data);

#endif
