// The source of the cubins beside it, which NVRTC compiled with -arch=sm_90.
struct Triple { int a, b, c; };
__device__ int table[3] = {7, 8, 9};
__device__ int zeros[5];
__constant__ int factor = 3;

extern "C" __global__ void __launch_bounds__(128) mixed(char a, int *out, Triple t, short d) {
    __shared__ int tile[64];
    tile[threadIdx.x] = a + t.c + d;
    __syncthreads();
    *out = tile[1] * factor + table[a] + zeros[d];
}
