// Multiplies two 2x2 matrices with rocBLAS and prints the result. 'applab setup rocm7' builds it.
#include <stdio.h>

#include <hip/hip_runtime_api.h>
#include <rocblas/rocblas.h>

int main(void) {
    float host[8] = {1, 2, 3, 4}, one = 1, zero = 0, *device;
    rocblas_handle handle;
    if (hipMalloc((void **)&device, sizeof host) ||
        hipMemcpy(device, host, sizeof host, hipMemcpyHostToDevice) || rocblas_create_handle(&handle))
        return 2;
    rocblas_status status = rocblas_sgemm(handle, rocblas_operation_none, rocblas_operation_none, 2, 2, 2,
                                          &one, device, 2, device, 2, &zero, device + 4, 2);
    if (hipMemcpy(host, device + 4, 4 * sizeof(float), hipMemcpyDeviceToHost))
        return 2;
    printf("%s: %g %g %g %g, expected 7 10 15 22\n", rocblas_status_to_string(status), host[0], host[1],
           host[2], host[3]);
    return status != rocblas_status_success;
}
