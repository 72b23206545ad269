#include "context/lent_trace.h"

#include <array>

#include "support/spin_lock.h"

namespace wavespan::lent_trace {
namespace {

constexpr int kReadAttempts = 8;

SpinLock lenders_lock;  // guards the next three
Lender* latest = nullptr;
std::uint32_t list_number = 1;
int disagreements = 0;  // neighbours in the list that are of different traces

// Readers use one copy while the other is written, so they never wait for a writer.
struct Published {
  std::atomic<std::uint64_t> trace_high, trace_low, parent_span;
};
std::array<Published, 2> copies{};
std::atomic<std::uint64_t> publications{0};

int disagree(const Lender* one, const Lender* other) {
  return static_cast<int>(one != nullptr && other != nullptr &&
                          (one->trace.trace_high != other->trace.trace_high ||
                           one->trace.trace_low != other->trace.trace_low));
}

void publish_latest() {
  const TraceContext trace =
      latest != nullptr && disagreements == 0 ? latest->trace : TraceContext{};
  const std::uint64_t next = publications.load(std::memory_order_relaxed) + 1;
  Published& copy = copies[next % 2];
  copy.trace_high.store(trace.trace_high, std::memory_order_release);
  copy.trace_low.store(trace.trace_low, std::memory_order_release);
  copy.parent_span.store(trace.parent_span, std::memory_order_release);
  publications.store(next, std::memory_order_release);
  detail::is_lent.store(trace.is_set(), std::memory_order_relaxed);
}

bool lock_lenders() {
  return lenders_lock.lock_unless([] { return false; });
}

}  // namespace

TraceContext detail::read() noexcept {
  for (int attempt = 0; attempt < kReadAttempts; ++attempt) {
    const std::uint64_t seen = publications;
    const Published& copy = copies[seen % 2];
    const TraceContext trace{copy.trace_high, copy.trace_low, copy.parent_span};
    if (publications == seen) return trace;
  }
  return {};
}

void lend(Lender& lender, const TraceContext& trace) noexcept {
  if (!trace.is_set() || !lock_lenders()) return;
  lender = {trace, latest, nullptr, list_number};
  disagreements += disagree(latest, &lender);
  if (latest != nullptr) latest->later = &lender;
  latest = &lender;
  publish_latest();
  lenders_lock.unlock();
}

void withdraw(Lender& lender) noexcept {
  if (lender.listed_in != list_number || !lock_lenders()) return;
  disagreements += disagree(lender.earlier, lender.later) - disagree(lender.earlier, &lender) -
                   disagree(&lender, lender.later);
  if (lender.earlier != nullptr) lender.earlier->later = lender.later;
  (lender.later != nullptr ? lender.later->earlier : latest) = lender.earlier;
  lender.listed_in = 0;
  publish_latest();
  lenders_lock.unlock();
}

void after_fork_in_child() noexcept {
  ++list_number;
  latest = nullptr;
  disagreements = 0;
  publish_latest();
  lenders_lock.unlock();
}

}  // namespace wavespan::lent_trace
