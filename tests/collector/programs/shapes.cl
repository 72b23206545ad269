// Never executed. A kernel with a C++ name, and one that uses many registers of each kind.
kernel void scale(ulong run_for, global float *data) __asm__("_ZN4demo5scaleIfEEvmPT_");
kernel void scale(ulong run_for, global float *data) { data[0] *= run_for; }

kernel void hungry(ulong run_for, global uint *data) {
  __asm__ volatile("" ::: "v37", "a9", "s70");
  data[0] = run_for;
}
