// Calls HIP's functions that take their stream or size in an unusual way. The first stream that it
// uses is `one`. Most calls fail, for want of a kernel or a semaphore, and are recorded all the
// same.
#include <thread>

#include "expect.h"
#include "hip_api.h"

struct Dim3 {
  unsigned x = 1, y = 1, z = 1;
};
struct Launch {
  void* function;
  Dim3 grid, block;
  void** arguments;
  size_t shared_bytes;
  HipHandle stream;
};
struct ModuleLaunch {
  HipHandle function;
  Dim3 grid, block;
  unsigned shared_bytes;
  HipHandle stream;
  void** arguments;
};
struct Location {
  int type, id;
};

template <class... Arguments>
static int call(const char* name, Arguments... arguments) {
  void* const function = dlsym(RTLD_DEFAULT, name);
  EXPECT(function);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

static void configure(HipHandle stream) {
  OK(call("hipConfigureCall", Dim3{}, Dim3{}, size_t{0}, stream));
}

static void launch_configured() { EXPECT(call("hipLaunchByPtr", &launch_configured) != 0); }

static void from_rocm_7(HipHandle one, HipHandle two) {
  char *from, *to;
  OK(hipMalloc(reinterpret_cast<void**>(&from), 1 << 16));
  OK(hipMalloc(reinterpret_cast<void**>(&to), 1 << 16));
  void *sources[] = {from, from + 4096, from + 8192}, *targets[] = {to, to + 4096, to + 8192};
  size_t sizes[] = {100, 2000, 30000}, failed;
  const size_t none = 0;
  OK(call("hipMemcpyBatchAsync", targets, sources, sizes, size_t{3}, nullptr, nullptr, none,
          &failed, two));
  EXPECT(call("hipMemcpyBatchAsync", nullptr, nullptr, nullptr, size_t{3}, nullptr, nullptr, none,
              &failed, one) != 0);
  EXPECT(call("hipMemcpy3DBatchAsync", none, nullptr, &failed, none, two) != 0);
  EXPECT(call("hipMemPrefetchAsync_v2", nullptr, size_t{777}, Location{1, 0}, 0, one) != 0);
}

int main() {
  HipHandle one, two;
  int version;
  OK(hipRuntimeGetVersion(&version));
  OK(hipStreamCreate(&one));
  OK(hipStreamCreate(&two));

  configure(one);
  configure(two);
  std::thread([] { configure(nullptr); }).join();
  launch_configured();
  launch_configured();

  Launch launches[2] = {{nullptr, {}, {}, nullptr, 0, two}, {nullptr, {}, {}, nullptr, 0, one}};
  ModuleLaunch module_launch{nullptr, {}, {}, 0, one, nullptr};
  constexpr unsigned kUnknownFlag = 1 << 9;
  EXPECT(call("hipLaunchCooperativeKernelMultiDevice", launches, 1, kUnknownFlag) != 0);
  EXPECT(call("hipExtLaunchMultiKernelMultiDevice", launches + 1, 1, kUnknownFlag) != 0);
  EXPECT(call("hipExtLaunchMultiKernelMultiDevice", launches, 2, kUnknownFlag) != 0);
  EXPECT(call("hipExtLaunchMultiKernelMultiDevice", nullptr, 1, kUnknownFlag) != 0);
  EXPECT(call("hipModuleLaunchCooperativeKernelMultiDevice", &module_launch, 1, kUnknownFlag) != 0);

  EXPECT(call("hipSignalExternalSemaphoresAsync", nullptr, nullptr, 0, one) != 0);
  EXPECT(call("hipWaitExternalSemaphoresAsync", nullptr, nullptr, 0, two) != 0);
  EXPECT(call("hipMemMapArrayAsync", nullptr, 0, one) != 0);
  if (version >= 70100000) from_rocm_7(one, two);
  OK(hipDeviceSynchronize());
}
