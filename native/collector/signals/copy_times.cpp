#include "signals/copy_times.h"

#include <atomic>

#include "hsa/functions.h"
#include "state/request.h"
#include "state/service.h"
#include "support/handle_table.h"

namespace wavespan {
namespace copy_times {
namespace {

struct Times {
  std::atomic<std::uint64_t> start{0};
  std::atomic<std::uint64_t> end{0};
};

HandleTable<Times, 11> by_signal;

hsa::Hook<hsa::profiling_get_async_copy_time> next_copy_time;
hsa::Hook<hsa::signal_destroy> next_destroy;

const Times* times_of(hsa::Signal signal) {
  return signal == hsa::Signal{} ? nullptr : by_signal.find(static_cast<std::uint64_t>(signal));
}

hsa::Status get_copy_time(hsa::Signal signal, hsa::Interval* ns) {
  const Times* times = times_of(signal);
  if (times == nullptr || ns == nullptr) return next_copy_time(signal, ns);
  *ns = {times->start, times->end};
  return hsa::kSuccess;
}

hsa::Status destroy(hsa::Signal signal) {
  forget(signal);
  return next_destroy(signal);
}

class CopyTimesService final : public Service {
  void patch_runtime() override {
    if (!state::may_need(category::kCopy)) return;
    by_signal.clear();
    next_copy_time.install(get_copy_time);
    next_destroy.install(destroy);
  }
};

}  // namespace

bool keep(hsa::Signal application, hsa::Interval ns) noexcept {
  Times* times = by_signal.find_or_add(static_cast<std::uint64_t>(application));
  if (times == nullptr) return false;
  times->start = ns.start;
  times->end = ns.end;
  return true;
}

void forget(hsa::Signal application) noexcept {
  while (const Times* times = times_of(application)) by_signal.erase(times);
}

}  // namespace copy_times

Service& copy_times_service() {
  static copy_times::CopyTimesService service;
  return service;
}

}  // namespace wavespan
