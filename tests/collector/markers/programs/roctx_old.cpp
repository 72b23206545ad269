// Stands in for libroctx64: it reports each call to one registered callback.
#include <atomic>
#include <cstdint>

namespace {
std::atomic<int (*)(uint32_t, uint32_t, void*)> callback;
std::atomic<uint64_t> last_id{100};
std::atomic<int> calls;
thread_local int depth;

void report(uint32_t operation, const char* text, uint64_t id = 0) {
  struct {
    const char* text;
    uint64_t id;
  } arguments{text, id};
  ++calls;
  if (auto function = callback.load()) function(6, operation, &arguments);
}
}  // namespace

extern "C" {
int calls_seen() { return calls; }
void roctxRegisterTracerCallback(int (*function)(uint32_t, uint32_t, void*)) {
  callback = function;
}
void roctxMarkA(const char* text) { report(0, text); }
int roctxRangePushA(const char* text) { return report(1, text), depth++; }
int roctxRangePop() { return report(2, nullptr), depth == 0 ? -1 : --depth; }
uint64_t roctxRangeStartA(const char* text) {
  const uint64_t id = ++last_id;
  report(3, text, id);
  return id;
}
void roctxRangeStop(uint64_t id) { report(4, nullptr, id); }
}
