// Copies and fills within one GPU, which HIP does with kernels, and does the same on the host.
#include <cstring>
#include <random>
#include <vector>

#include "expect.h"
#include "hip_api.h"

extern "C" {
int hipMemsetD32(void* to, int value, size_t words);
int hipMemset2D(void* to, size_t pitch, int value, size_t width, size_t height);
int hipMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                size_t height, HipCopyKind);
}

namespace {

constexpr size_t kBytes = 1 << 16, kHalf = kBytes / 2, kRows = 5;

// Makes a change on both sides, to the same random bytes.
template <class OnGpu, class OnHost>
void compare(char* device, OnGpu on_gpu, OnHost on_host) {
  static std::minstd_rand random;
  std::vector<char> expected(kBytes), found(kBytes);
  for (char& byte : expected) byte = char(random());
  OK(hipMemcpy(device, expected.data(), kBytes, kHostToDevice));
  OK(on_gpu());
  OK(hipDeviceSynchronize());
  on_host(expected.data());
  OK(hipMemcpy(found.data(), device, kBytes, kDeviceToHost));
  EXPECT(found == expected);
}

void try_all(char* device, size_t at, size_t bytes) {
  compare(
      device, [&] { return hipMemcpy(device + at, device + kHalf, bytes, kDeviceToDevice); },
      [&](char* host) { memcpy(host + at, host + kHalf, bytes); });
  compare(
      device, [&] { return hipMemset(device + at, 0x5a, bytes); },
      [&](char* host) { memset(host + at, 0x5a, bytes); });
  compare(
      device, [&] { return hipMemsetD32(device + 4 * at, 0x64636261, bytes); },
      [&](char* host) {
        for (size_t i = 0; i < bytes; i++) memcpy(host + 4 * (at + i), "abcd", 4);
      });
  compare(
      device,
      [&] {
        return hipMemcpy2D(device + at, 2048, device + kHalf, 4096, bytes, kRows, kDeviceToDevice);
      },
      [&](char* host) {
        for (size_t y = 0; y < kRows; y++)
          memcpy(host + at + 2048 * y, host + kHalf + 4096 * y, bytes);
      });
  compare(
      device, [&] { return hipMemset2D(device + at, 2048, 0x3c, bytes, kRows); },
      [&](char* host) {
        for (size_t y = 0; y < kRows; y++) memset(host + at + 2048 * y, 0x3c, bytes);
      });
}

}  // namespace

int main() {
  void* device;
  OK(hipMalloc(&device, kBytes));
  for (size_t at : {0, 1, 4, 32})
    for (size_t bytes : {1, 7, 28, 1001, 1024}) try_all(static_cast<char*>(device), at, bytes);
}
