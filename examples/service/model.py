"""Stands in for a model: two toy HIP kernels, compiled at start-up."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

SOURCE = b"""
extern "C" __global__ void prefill(float* state) { state[blockIdx.x * 64 + threadIdx.x] = 1; }
extern "C" __global__ void decode(float* state) { state[blockIdx.x * 64 + threadIdx.x] *= 2; }
"""
THREADS = 64


def check(status: int) -> None:
    if status:
        raise RuntimeError(f"HIP failed with status {status}")


def compile_kernels() -> ctypes.Array[ctypes.c_char]:
    hiprtc = ctypes.CDLL("libhiprtc.so")
    program, size = c_void_p(), c_size_t()
    check(hiprtc.hiprtcCreateProgram(byref(program), SOURCE, b"model.hip", 0, None, None))
    check(hiprtc.hiprtcCompileProgram(program, 0, None))
    check(hiprtc.hiprtcGetCodeSize(program, byref(size)))
    image = ctypes.create_string_buffer(size.value)
    check(hiprtc.hiprtcGetCode(program, image))
    return image


class Model:
    def __init__(self, largest_batch: int) -> None:
        self._hip = hip = ctypes.CDLL("libamdhip64.so")
        self._state, module = c_void_p(), c_void_p()
        check(hip.hipMalloc(byref(self._state), c_size_t(4 * THREADS * largest_batch)))
        self._image = compile_kernels()
        check(hip.hipModuleLoadData(byref(module), self._image))
        self._kernels = {"prefill": c_void_p(), "decode": c_void_p()}
        for name, kernel in self._kernels.items():
            check(hip.hipModuleGetFunction(byref(kernel), module, name.encode()))

    def launch(self, kernel: str, requests: int) -> None:
        arguments = (c_void_p * 1)(ctypes.addressof(self._state))
        shape = (requests, 1, 1, THREADS, 1, 1)
        function = self._kernels[kernel]
        check(self._hip.hipModuleLaunchKernel(function, *shape, 0, None, arguments, None))

    def wait(self) -> None:
        check(self._hip.hipDeviceSynchronize())
