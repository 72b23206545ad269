// What a thread is in the middle of. The services that see calls, collectives, ranges and spans
// set it; whatever starts GPU work on that thread copies it into a Launch.
#pragma once

#include <atomic>
#include <cstdint>
#include <type_traits>

#include "capture/capture.h"
#include "context/lent_trace.h"
#include "context/trace_context.h"
#include "state/switches.h"
#include "support/clock.h"

namespace wavespan {

// A call saves this, sets its own, and restores it on return.
struct CallContext {
  std::uint64_t correlation = 0;  // 0 outside any recorded call
  std::int64_t start = 0;
  std::uint32_t stream = 0;
  // The highest ordinal given out: each packet and each copy takes the next.
  std::uint32_t operations = 0;
  // Of a call that copies or fills, which HIP often does with kernels.
  std::uint64_t bytes = 0;
  schema::Direction direction = schema::Direction::kUnknown;
  // From context::take_stack(), and the capture that has described it.
  std::uint32_t stack = 0;
  std::uint32_t stack_described_in = 0;
};

struct LaunchContext {
  CallContext call;
  std::uint64_t collective = 0;
  TraceContext trace;                 // as the application set it; use context::trace()
  const char* thread_name = nullptr;  // if the application gave it one
  std::uint32_t thread = 0;           // use context::thread_id()
  std::uint32_t described_in = 0;     // the capture that knows the thread
  bool is_helper = true;              // until it has a span or an outermost range of its own
  bool is_autograd = false;           // PyTorch's, whose ranges are all part of a backward pass
};

// What ties one dispatch or copy to its cause.
struct Launch {
  std::uint64_t correlation = 0;
  std::uint64_t collective = 0;
  std::int64_t time = 0;  // when the call began, or else when the work was submitted
  TraceContext trace;
  std::uint64_t call_bytes = 0;
  std::uint32_t thread = 0;
  std::uint32_t stream = 0;
  std::uint32_t ordinal = 0;
  std::uint32_t stack = 0;
  schema::Direction direction = schema::Direction::kUnknown;

  // For a schema::Dispatch or a schema::Copy.
  template <class Row>
  void copy_to(Row& __restrict row) const noexcept {
    row.correlation = correlation;
    if constexpr (std::is_base_of_v<schema::Dispatch, Row>) row.collective = collective;
    row.launch = time;
    row.trace_high = trace.trace_high;
    row.trace_low = trace.trace_low;
    row.parent_span = trace.parent_span;
    row.thread = thread;
    row.stream = stream;
    row.ordinal = ordinal;
    // A copy has a size and a direction of its own.
    if constexpr (std::is_base_of_v<schema::Dispatch, Row>) {
      row.call_bytes = call_bytes;
      row.direction = direction;
      row.stack = stack;
    }
  }
};

namespace context {

// Initial-exec makes an access one instruction. In return, all of the library's thread-locals must
// fit the few hundred bytes that the C library keeps for dlopen: put anything large on the heap.
[[gnu::tls_model("initial-exec")]] inline thread_local LaunchContext current;

// The low half counts the open ranges that WAVESPAN_MARKER names; the high half is their capture.
inline std::atomic<std::uint64_t> selected_ranges{0};
// Finds the calling thread's span in an interpreter, where a thread runs many tasks.
inline std::atomic<TraceContext (*)() noexcept> interpreter_trace{nullptr};
// Set while a session records stacks.
inline std::atomic<void (*)() noexcept> stack_taker{nullptr};

namespace detail {
inline std::atomic<bool> selecting_by_marker{false};
alignas(64) inline std::atomic<std::uint64_t> last_correlation{0};
void describe_thread() noexcept;
}  // namespace detail

// Whether what this thread does now is to be recorded under any of these categories.
inline bool wanted(Categories any) noexcept {
  return state::recording(any) &&
         (!detail::selecting_by_marker.load(std::memory_order_relaxed) ||
          static_cast<std::uint32_t>(selected_ranges.load(std::memory_order_relaxed)) > 0);
}

// The span that the application has made current on this thread.
inline TraceContext own_trace() noexcept {
  const auto ask = interpreter_trace.load(std::memory_order_acquire);
  const TraceContext own = ask == nullptr || current.trace.is_set() ? current.trace : ask();
  if (own.is_set()) current.is_helper = false;
  return own;
}

// The span under which this thread works now.
inline TraceContext trace() noexcept {
  const TraceContext own = own_trace();
  return current.is_helper ? lent_trace::get() : own;
}

// The same into a row or a launch, and quicker where no span is to be found anywhere.
template <class Target>
[[gnu::always_inline]] inline void copy_trace_to(Target& target) noexcept {
  const auto copy = [&](const TraceContext& from) {
    target.trace_high = from.trace_high;
    target.trace_low = from.trace_low;
    target.parent_span = from.parent_span;
  };
  const bool may_have_one = current.trace.is_set() || lent_trace::is_lent() ||
                            interpreter_trace.load(std::memory_order_relaxed) != nullptr;
  may_have_one ? copy(trace()) : copy({});
}

// This thread's id. The first call in each capture describes the thread.
inline std::uint32_t thread_id() noexcept {
  if (current.described_in != capture::generation()) detail::describe_thread();
  return current.thread;
}

// Dense from 1, for calls and collectives.
inline std::uint64_t new_correlation() noexcept {
  return detail::last_correlation.fetch_add(1, std::memory_order_relaxed) + 1;
}

inline bool takes_stacks() noexcept {
  return stack_taker.load(std::memory_order_relaxed) != nullptr;
}

// Before launch(), and before any lock is taken for it: a new stack takes system calls.
inline void take_stack() noexcept {
  if (const auto take = stack_taker.load(std::memory_order_acquire)) take();
}

[[gnu::always_inline]] inline std::int64_t launch_time() noexcept {
  return current.call.start != 0 ? current.call.start : boot_ns();
}

// For `operations` packets or copies that this thread submits now. The first has this ordinal.
// It fills the launch in place: a copy would go through the stack, and stall on its stores.
[[gnu::always_inline]] inline void describe_launch(Launch& launch, std::int64_t time,
                                                   std::uint32_t operations) noexcept {
  CallContext& call = current.call;
  launch.time = time;
  copy_trace_to(launch.trace);
  launch.thread = thread_id();
  launch.correlation = call.correlation;
  launch.collective = current.collective;
  launch.call_bytes = call.bytes;
  launch.stream = call.stream;
  launch.direction = call.direction;
  launch.stack = call.stack_described_in == current.described_in ? call.stack : 0;
  launch.ordinal = 0;
  if (call.correlation == 0) return;
  launch.ordinal = call.operations + 1;
  call.operations += operations;
}

inline Launch launch(std::uint32_t operations = 1) noexcept {
  Launch described;
  describe_launch(described, launch_time(), operations);
  return described;
}

inline void select_by_marker(bool only_inside_ranges) noexcept {
  detail::selecting_by_marker = only_inside_ranges;
}

inline void after_fork_in_child() noexcept {
  current = {};
  selected_ranges = 0;
  lent_trace::after_fork_in_child();
}

}  // namespace context
}  // namespace wavespan
