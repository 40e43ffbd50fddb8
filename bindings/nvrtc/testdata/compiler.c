// A few functions of NVRTC. The "PTX" of its one program lists what it was given.

#include <stdint.h>
#include <string.h>

#ifndef EMPTY
static char ptx[256];

static void add(const char *text) { strcat(strcat(ptx, text), ";"); }

const char *nvrtcGetErrorString(int status) { return status == 6 ? "six" : "other"; }

int nvrtcCreateProgram(uint64_t *prog, const char *src, const char *name, int n, const char **headers, const char **names) {
	add(src), add(name);
	for (int i = 0; i < n; i++) add(names[i]), add(headers[i]);
	*prog = 1;
	return 0;
}

int nvrtcCompileProgram(uint64_t prog, int n, const char **options) {
	for (int i = 0; i < n; i++) add(options[i]);
	return n ? 0 : 6;
}

int nvrtcGetPTXSize(uint64_t prog, uint64_t *size) { *size = strlen(ptx) + 1; return prog == 1 ? 0 : 4; }
int nvrtcGetPTX(uint64_t prog, char *out) { strcpy(out, ptx); return 0; }
int nvrtcGetCUBINSize(uint64_t prog, uint64_t *size) { *size = prog == 1 ? 0 : 8; return 0; }
int nvrtcGetCUBIN(uint64_t prog, char *out) { return prog == 1 && out ? 0 : 4; }
int nvrtcDestroyProgram(uint64_t *prog) { return *prog == 1 ? 0 : 4; }
#endif
