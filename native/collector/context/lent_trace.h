// The trace context that open ranges lend to helper threads, such as PyTorch's autograd thread,
// which have neither a span nor an outermost range of their own. tracer/stages/owners/rule.py gives
// their kernels to ranges by the same rule.
//
// It is that of the latest range. While ranges of different traces are open, nobody can tell
// which of them a helper works for, and none is lent.
#pragma once

#include <atomic>
#include <cstdint>

#include "context/trace_context.h"

namespace wavespan::lent_trace {

// An open range's place among the others.
struct Lender {
  TraceContext trace;
  Lender* earlier = nullptr;
  Lender* later = nullptr;
  std::uint32_t listed_in = 0;  // counts forks from 1; 0 if it is not listed
};

namespace detail {
inline std::atomic<bool> is_lent{false};
TraceContext read() noexcept;
}  // namespace detail

// A signal handler that has interrupted one of these two must not call either.
void lend(Lender& lender, const TraceContext& trace) noexcept;
void withdraw(Lender& lender) noexcept;

// These take no lock.
inline bool is_lent() noexcept { return detail::is_lent.load(std::memory_order_relaxed); }
inline TraceContext get() noexcept { return is_lent() ? detail::read() : TraceContext{}; }

void after_fork_in_child() noexcept;

}  // namespace wavespan::lent_trace
