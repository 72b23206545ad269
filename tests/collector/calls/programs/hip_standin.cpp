// Stands in for a HIP release that is not packaged, as far as its tracer callback goes.
#include <hsa/hsa.h>

#include <atomic>
#include <cstring>

#include "expect.h"

using Callback = int (*)(uint32_t domain, uint32_t id, void* data);
static std::atomic<Callback> callback;

extern "C" void hipRegisterTracerCallback(Callback function) { callback = function; }

extern "C" const char* hipApiName(uint32_t id) {
  return id <= strtoul(getenv("LAST_FUNCTION"), nullptr, 10) ? "hipLaunchKernel" : "unknown";
}

// One launch, and the record of its kernel, which later releases announce first.
extern "C" void launch() {
  OK(hsa_init());
  struct Call {
    uint64_t correlation;
    char middle[1528];
    void (*enter)(uint32_t, Call*);
    void (*exit)(uint32_t, Call*);
  } call{};
  const bool traced = callback.load()(3, 107, &call) == 0;
  if (traced && call.enter) call.enter(107, &call);
  OK(callback.load()(2, 0, nullptr));
  callback.load()(2, 0, reinterpret_cast<void*>(1));
  if (traced) call.exit(107, &call);
  const uint64_t now = clock_ns();
  struct {
    uint32_t domain, kind, operation;
    uint64_t correlation, start, end;
    int node;
    uint64_t queue;
    const char* name;
  } record{2, 0x11F0, 0, call.correlation, now, now + 500, 1, 0, "alpha"};
  callback.load()(2, 0, &record);
  record.end = 0;
  callback.load()(2, 0, &record);
}
