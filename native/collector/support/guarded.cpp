#include "support/guarded.h"

#include <atomic>

#include "support/warn.h"

namespace wavespan {
namespace {

std::atomic<std::uint64_t> recent_failures{0};

}  // namespace

void count_failure(const char* cause, LossCounter& lost, std::uint64_t records) noexcept {
  ++recent_failures;
  lost.add(records);
  warn_once("part of the trace is missing (%s). The program carries on.", cause);
}

std::uint64_t take_recent_failures() noexcept { return recent_failures.exchange(0); }

}  // namespace wavespan
