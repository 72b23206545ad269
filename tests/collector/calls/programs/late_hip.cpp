// Starts HSA, and only then loads HIP, as Python may after MPI. Usage: late_hip HIP
#include <hsa/hsa.h>

#include "expect.h"

int main(int, char** argv) {
  OK(hsa_init());
  void* hip = dlopen(argv[1], RTLD_NOW);
  EXPECT(hip);
  reinterpret_cast<void (*)()>(dlsym(hip, "launch"))();
}
