// Calls that fail, among calls whose results only look like failures. Usage: failing_calls CODE
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include "expect.h"
#include "hip_api.h"

struct ChannelFormat {
  int x, y, z, w, kind;
};

extern "C" {
int hipGetLastError();
int hipPeekAtLastError();
int hipEventQuery(HipHandle);
const char* hipGetErrorString(int);
ChannelFormat hipCreateChannelDesc(int x, int y, int z, int w, int kind);
}

constexpr int kInvalidDevice = 101, kNotReady = 600;

static void ask_hip(const char* code) {
  HipHandle module, kernel, stream, before, after;
  OK(hipModuleLoad(&module, code));
  OK(hipModuleGetFunction(&kernel, module, "alpha"));
  EXPECT(hipSetDevice(99) == kInvalidDevice);
  EXPECT(hipPeekAtLastError() == kInvalidDevice && hipGetLastError() == kInvalidDevice);
  EXPECT(hipGetErrorString(kInvalidDevice) && hipCreateChannelDesc(8, 8, 8, 8, 1).x == 8);

  OK(hipStreamCreate(&stream));
  OK(hipEventCreate(&before));
  OK(hipEventCreate(&after));
  uint64_t run_for = VGPU_RUN_FOR(500 * kMs), data = 0;
  void* args[] = {&run_for, &data};
  OK(hipEventRecord(before, stream));
  OK(hipModuleLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, stream, args, nullptr));
  OK(hipEventRecord(after, stream));
  float ms;
  EXPECT(hipStreamQuery(stream) == kNotReady && hipEventQuery(after) == kNotReady);
  EXPECT(hipEventElapsedTime(&ms, before, after) == kNotReady);
  OK(hipStreamSynchronize(stream));
  EXPECT(hipMemcpyAsync(nullptr, nullptr, 8, kDeviceToDevice, stream) == 1);
}

static void ask_hsa() {
  const auto stop = [](hsa_agent_t, void*) { return HSA_STATUS_INFO_BREAK; };
  EXPECT(hsa_iterate_agents(stop, nullptr) == HSA_STATUS_INFO_BREAK);
  hsa_signal_t signal;
  OK(hsa_signal_create(HSA_STATUS_ERROR, 0, nullptr, &signal));
  EXPECT(hsa_signal_load_relaxed(signal) == HSA_STATUS_ERROR);
  hsa_signal_t signals[] = {signal, signal, signal};
  hsa_signal_condition_t equal[3]{HSA_SIGNAL_CONDITION_EQ};
  hsa_signal_value_t values[3]{};
  // ROCm 7 writes beyond an array of its own if any but the first is satisfied.
  const uint32_t satisfied = getenv("SATISFY_LAST") ? 2 : 0;
  values[satisfied] = HSA_STATUS_ERROR;
  EXPECT(hsa_amd_signal_wait_any(3, signals, equal, values, UINT64_MAX, HSA_WAIT_STATE_ACTIVE,
                                 nullptr) == satisfied);
  EXPECT(hsa_signal_create(0, 0, nullptr, nullptr) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
}

int main(int, char** argv) {
  ask_hip(argv[1]);
  ask_hsa();
}
