#include "signals/copy_times.h"

#include <atomic>

#include "support/handle_table.h"

namespace wavespan::copy_times {
namespace {

struct Times {
  std::atomic<std::uint64_t> start{0};
  std::atomic<std::uint64_t> end{0};
};

HandleTable<Times, 11> by_signal;

const Times* times_of(hsa::Signal signal) {
  return signal == hsa::Signal{} ? nullptr : by_signal.find(static_cast<std::uint64_t>(signal));
}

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

bool find(hsa::Signal application, hsa::Interval& ns) noexcept {
  const Times* times = times_of(application);
  if (times != nullptr) ns = {times->start, times->end};
  return times != nullptr;
}

void forget_all() noexcept { by_signal.clear(); }

}  // namespace wavespan::copy_times
