// Checks what the shim adds to the simulator: symbol look-up, the environment, and behaviour around fork.
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int cuInit(unsigned flags);
int cuDriverGetVersion(int *version);
int cuGetProcAddress_v2(const char *name, void **fn, int version, uint64_t flags, int *status);
int cuDevicePrimaryCtxRetain(void **ctx, int device);
int cuDeviceGetCount(int *count);
int cuCtxSetCurrent(void *ctx);
int cuMemAlloc_v2(uint64_t *ptr, size_t size);
int cuMemFree_v2(uint64_t ptr);
int cuEventElapsedTime(float *ms, void *start, void *end);
int cugo_sim_live(void);
int cugo_sim_take_violations(char *text, size_t size);

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3 };

static int init_in_child(void) {
	int status;
	if (fork() == 0) _exit(cuInit(0));
	assert(wait(&status) > 0 && WIFEXITED(status));
	return WEXITSTATUS(status);
}

int main(void) {
	alarm(60);
	setenv("CUGO_SIM", "{\"DriverVersion\": 12090, \"Devices\": [{}, {}, {}]}", 1);
	setenv("CUDA_VISIBLE_DEVICES", "2,0", 1);
	int version, found, devices;
	void *fn, *ctx;
	assert(cuDriverGetVersion(&version) == 0 && version == 12090);
	assert(cuGetProcAddress_v2("cuMemAlloc", &fn, 3020, 0, NULL) == 0 && fn == (void *)cuMemAlloc_v2);
	assert(cuGetProcAddress_v2("cuEventElapsedTime", &fn, 12040, 0, NULL) == 0 && fn == (void *)cuEventElapsedTime);
	assert(cuGetProcAddress_v2("cuNothing", &fn, 12000, 0, &found) == 0 && !fn && found == 1);
	assert(cuGetProcAddress_v2("cuMemGetMemPool", &fn, 12090, 0, &found) == 0 && !fn && found == 2);

	assert(cuDevicePrimaryCtxRetain(&ctx, 0) == NOT_INITIALIZED);
	assert(init_in_child() == 0);
	assert(cuInit(0) == 0 && cuDeviceGetCount(&devices) == 0 && devices == 2);
	assert(init_in_child() == NOT_INITIALIZED);

	uint64_t ptr;
	char text[200];
	assert(cuDevicePrimaryCtxRetain(&ctx, 0) == 0 && cuCtxSetCurrent(ctx) == 0);
	assert(cuMemAlloc_v2(&ptr, 64) == 0 && cugo_sim_live() == 1);
	assert(cuMemFree_v2(ptr) == 0 && cugo_sim_live() == 0);
	assert(cuMemFree_v2(ptr) == INVALID_VALUE);
	assert(cugo_sim_take_violations(text, sizeof text) == 1 && strstr(text, "use after free"));
	puts("ok");
}
