// Kernels with C++ symbols, which libstdc++ and LLVM spell differently, and a plain name that
// reads as a mangled type.
kernel void nested(ulong run_for, global int* data) __asm__("_Z5scaleI3BoxIS0_IfEEEvmPi");
kernel void nested(ulong run_for, global int* data) {}

kernel void halves(ulong run_for, global int* data) __asm__("_Z4castIDF16_Lb1EEvmPi");
kernel void halves(ulong run_for, global int* data) {}

kernel void f(ulong run_for, global int* data) {}
