// The simulator's libcuda.so.1. Go's runtime does not survive a fork, so the Go
// part is a second library that is loaded only at cuInit. As with the real
// driver, a child forked before that can use CUDA, and one forked after cannot.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "exports.gen.h"

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_INITIALIZED = 3, NOT_SUPPORTED = 801, UNKNOWN = 999 };
enum { PROC_FOUND, PROC_NOT_FOUND, PROC_TOO_NEW };
enum { PER_THREAD_DEFAULT_STREAM = 2, DEFAULT_VERSION = 13000 };

static char go_part[PATH_MAX];
static void *entries[CUGO_SYMBOL_COUNT];
static int (*live)(void);
static int (*take_violations)(char *, size_t);
static atomic_bool running, forked;

// The path is resolved at load time, before the program can change directory.
__attribute__((constructor)) static void find_go_part(void) {
	Dl_info self;
	char *path = dladdr(go_part, &self) ? realpath(self.dli_fname, NULL) : NULL;
	if (path) {
		snprintf(go_part, sizeof go_part, "%.*s/libcugosim.so", (int)(strrchr(path, '/') - path), path);
		free(path);
	}
}

static void after_fork(void) {
	forked = 1;
	running = 0;
}

static void load(void) {
	pthread_atfork(NULL, NULL, after_fork);
	void *library = dlopen(go_part, RTLD_NOW | RTLD_LOCAL);
	int (*start)(void) = library ? dlsym(library, "cugoLibStart") : NULL;
	if (!start) {
		fprintf(stderr, "sim: libcugosim.so must lie beside libcuda.so.1: %s\n", dlerror());
		return;
	}
	if (!start()) return;
	void *(*lookup)(const char *) = dlsym(library, "cugoLibLookup");
	for (int i = 0; i < CUGO_SYMBOL_COUNT; i++) entries[i] = lookup(cugo_symbols[i].name);
	live = dlsym(library, "cugoLibLive");
	take_violations = dlsym(library, "cugoLibTakeViolations");
	running = 1;
}

static int32_t init(uint32_t flags) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	if (forked) return NOT_INITIALIZED;
	pthread_once(&once, load);
	return running ? ((int32_t (*)(uint32_t))entries[CUGO_cuInit])(flags) : UNKNOWN;
}

// Programs ask for the version before cuInit, so it is read here from the configuration's JSON.
static int driver_version(void) {
	const char *config = getenv("CUGO_SIM");
	const char *key = config ? strcasestr(config, "\"DriverVersion\"") : NULL;
	int version = 0;
	if (key) sscanf(strchr(key + 1, '"') + 1, " : %d", &version);
	return version ? version : DEFAULT_VERSION;
}

static int32_t get_version(int *version) {
	if (!version) return INVALID_VALUE;
	*version = driver_version();
	return SUCCESS;
}

static int32_t get_error_name(int32_t status, const char **name) {
	return name && (*name = cugo_status_name(status)) ? SUCCESS : INVALID_VALUE;
}

static int32_t get_proc_address(const char *base, void **fn, int version, uint64_t flags, int32_t *found) {
	if (!base || !fn) return INVALID_VALUE;
	*fn = NULL;
	if (version > driver_version()) return INVALID_VALUE;
	if (flags & PER_THREAD_DEFAULT_STREAM) return NOT_SUPPORTED;
	int32_t result = PROC_NOT_FOUND;
	for (const struct cugo_proc *p = cugo_procs; p < cugo_procs + CUGO_PROC_COUNT; p++) {
		if (strcmp(p->base, base) != 0) continue;
		if (p->version > version) {
			if (!*fn) result = PROC_TOO_NEW;
			break;
		}
		*fn = p->symbol < 0 ? NULL : cugo_symbols[p->symbol].exported;
		result = *fn ? PROC_FOUND : PROC_NOT_FOUND;
	}
	if (found) *found = result;
	return SUCCESS;
}

static int32_t cugo_shim_resolve(int symbol, void **fn) {
	switch (symbol) {
	case CUGO_cuInit: *fn = init; break;
	case CUGO_cuDriverGetVersion: *fn = get_version; break;
	case CUGO_cuGetProcAddress_v2: *fn = get_proc_address; break;
	case CUGO_cuGetErrorName: *fn = get_error_name; break;
	case CUGO_cuGetErrorString: *fn = running ? entries[symbol] : (void *)get_error_name; break;
	default:
		if (!running) return NOT_INITIALIZED;
		*fn = entries[symbol];
	}
	return SUCCESS;
}

// Returns the number of live objects of every kind.
__attribute__((visibility("default"))) int cugo_sim_live(void) { return running ? live() : 0; }

// Returns the number of violations since the last call, and writes as many of them as fit, one a line.
__attribute__((visibility("default"))) int cugo_sim_take_violations(char *text, size_t size) {
	if (text && size) *text = 0;
	return running ? take_violations(text, size) : 0;
}
