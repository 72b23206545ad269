// Has the application's timing queries answer with the times that a signal of ours received.
#include <atomic>

#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "signals/forwarding.h"
#include "state/request.h"
#include "state/service.h"
#include "support/handle_table.h"

namespace wavespan {
namespace forwarding {

struct DispatchTimes {
  // Our signal while it holds the times, kKept once they are below, or 0.
  std::atomic<std::uint64_t> source{0};
  std::atomic<std::uint64_t> start_tick{0};
  std::atomic<std::uint64_t> end_tick{0};
};

}  // namespace forwarding

namespace {

using forwarding::DispatchTimes;

constexpr std::uint64_t kKept = 1;

struct SignalTimes {
  DispatchTimes dispatch;
  std::atomic<std::uint64_t> copy_start{0};  // ns
  std::atomic<std::uint64_t> copy_end{0};    // 0 if there are none
};

HandleTable<SignalTimes, 11> times_by_signal;

hsa::Hook<hsa::profiling_get_dispatch_time> next_dispatch_time;
hsa::Hook<hsa::profiling_get_async_copy_time> next_copy_time;
hsa::Hook<hsa::signal_destroy> next_destroy_timed;

std::uint64_t key_of(hsa::Signal signal) { return static_cast<std::uint64_t>(signal); }

SignalTimes* times_of(hsa::Signal signal) {
  return signal == hsa::Signal{} ? nullptr : times_by_signal.find(key_of(signal));
}

// False if the signal holds its own times.
bool read_ticks(const DispatchTimes& times, hsa::Interval& ticks) {
  for (;;) {
    const std::uint64_t source = times.source.load(std::memory_order_acquire);
    if (source == 0) return false;
    ticks = source == kKept ? hsa::Interval{times.start_tick, times.end_tick}
                            : hsa::ticks_of(hsa::Signal{source});
    if (times.source == source) return true;  // else it was swept meanwhile
  }
}

hsa::Status get_dispatch_time(hsa::Agent agent, hsa::Signal signal, hsa::Interval* ns) {
  const SignalTimes* times = hsa::usable() ? times_of(signal) : nullptr;
  hsa::Interval ticks{};
  if (times == nullptr || ns == nullptr || !read_ticks(times->dispatch, ticks)) {
    return next_dispatch_time(agent, signal, ns);
  }
  // The end first, like the runtime: it may recalibrate the clocks.
  hsa::profiling_convert_tick_to_system_domain(agent, ticks.end, &ns->end);
  return hsa::profiling_convert_tick_to_system_domain(agent, ticks.start, &ns->start);
}

hsa::Status get_copy_time(hsa::Signal signal, hsa::Interval* ns) {
  const SignalTimes* times = times_of(signal);
  if (times == nullptr || ns == nullptr || times->copy_end == 0) return next_copy_time(signal, ns);
  *ns = {times->copy_start, times->copy_end};
  return hsa::kSuccess;
}

hsa::Status destroy_timed_signal(hsa::Signal signal) {
  forwarding::forget_times(signal);
  return next_destroy_timed(signal);
}

class SignalTimesService final : public Service {
  void patch_runtime() override {
    if (!state::may_need(forwarding::kCategories)) return;
    times_by_signal.clear();
    next_dispatch_time.install(get_dispatch_time);
    next_copy_time.install(get_copy_time);
    next_destroy_timed.install(destroy_timed_signal);
  }
};

}  // namespace

Service& signal_times_service() {
  static SignalTimesService service;
  return service;
}

namespace forwarding {

DispatchTimes* redirect_dispatch_times(hsa::Signal application, hsa::Signal own) noexcept {
  SignalTimes* times = times_by_signal.find_or_add(key_of(application));
  if (times == nullptr) return nullptr;
  times->copy_end.store(0, std::memory_order_relaxed);
  times->dispatch.source.store(key_of(own), std::memory_order_release);
  return &times->dispatch;
}

void keep_dispatch_times(DispatchTimes& times, hsa::Signal own) noexcept {
  std::uint64_t source = key_of(own);
  if (times.source != source) return;  // the application's signal already stands for other work
  const hsa::Interval ticks = hsa::ticks_of(own);
  times.start_tick.store(ticks.start, std::memory_order_relaxed);
  times.end_tick.store(ticks.end, std::memory_order_relaxed);
  times.source.compare_exchange_strong(source, kKept);
}

bool keep_copy_times(hsa::Signal application, hsa::Interval ns) noexcept {
  if (application == hsa::Signal{}) return true;
  SignalTimes* times = times_by_signal.find_or_add(key_of(application));
  if (times == nullptr) return false;
  times->dispatch.source = 0;
  times->copy_start = ns.start;
  times->copy_end = ns.end;
  return true;
}

void forget_times(hsa::Signal application) noexcept {
  while (const SignalTimes* times = times_of(application)) times_by_signal.erase(times);
}

}  // namespace forwarding
}  // namespace wavespan
