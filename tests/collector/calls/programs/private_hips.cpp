// Loads each copy of HIP privately, as Python does, and has copy N select device 90 + N, N + 1
// times. With HSA_FIRST set, HSA starts before any is loaded. Usage: private_hips HIP...
#include <hsa/hsa.h>

#include "expect.h"

int main(int count, char** paths) {
  if (getenv("HSA_FIRST")) OK(hsa_init());
  for (int copy = 0; copy + 1 < count; copy++) {
    void* hip = dlopen(paths[copy + 1], RTLD_NOW | RTLD_LOCAL);
    EXPECT(hip && !dlerror());
    const auto set_device = reinterpret_cast<int (*)(int)>(dlsym(hip, "hipSetDevice"));
    for (int i = 0; i <= copy; i++) EXPECT(set_device(90 + copy) == 101);
  }
}
