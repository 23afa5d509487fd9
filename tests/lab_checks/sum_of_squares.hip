// Prints the sum of the squares of 1 to 256, as the GPU computes it. The threads share their
// results through local memory, so the sum is right only if barriers work.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <numeric>

constexpr int COUNT = 256;

static __global__ void sum_of_squares(int *numbers) {
    __shared__ int sums[COUNT];
    const int thread = threadIdx.x;
    sums[thread] = numbers[thread] * numbers[thread];
    for (int half = COUNT / 2; half > 0; half /= 2) {
        __syncthreads();
        if (thread < half) sums[thread] += sums[thread + half];
    }
    if (thread == 0) numbers[0] = sums[0];
}

int main() {
    int host[COUNT], *device;
    std::iota(host, host + COUNT, 1);
    if (hipMalloc(&device, sizeof host) || hipMemcpy(device, host, sizeof host, hipMemcpyHostToDevice))
        return 1;
    sum_of_squares<<<1, COUNT>>>(device);
    if (hipGetLastError() || hipMemcpy(host, device, sizeof host, hipMemcpyDeviceToHost))
        return 1;
    std::printf("%d\n", host[0]);
}
