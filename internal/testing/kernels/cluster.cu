// This needs sm_90, so it is a module of its own.

extern "C" __global__ void cluster_rank(unsigned int *ranks) {
	unsigned int rank;
	asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
	ranks[blockIdx.x] = rank;
}
