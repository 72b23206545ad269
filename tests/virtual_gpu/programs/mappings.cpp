// Starts HIP, and prints what the process has mapped.
#include <fstream>
#include <iostream>

#include "expect.h"
#include "hip_api.h"

int main() {
  int devices;
  OK(hipGetDeviceCount(&devices));
  std::cout << std::ifstream("/proc/self/maps").rdbuf();
}
