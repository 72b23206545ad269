// A host call between its entry and its return.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "calls/pending_calls.h"
#include "capture/capture.h"
#include "context/launch_context.h"

namespace wavespan::calls {

// A function's name, which enters the capture when it is first called. The text must last.
class FunctionName {
 public:
  constexpr FunctionName() = default;
  explicit constexpr FunctionName(std::string_view text) : text_(text) {}

  [[nodiscard]] std::uint32_t id() const noexcept {
    std::uint32_t id = id_.load(std::memory_order_acquire);
    if (id == 0) id_.store(id = capture::intern_name(text_), std::memory_order_release);
    return id;
  }

 private:
  std::string_view text_;
  mutable std::atomic<std::uint32_t> id_{0};
};

// Whose arrows lead to the kernels and copies that a nested call submits.
enum class Arrows : std::uint8_t { kFromThisCall, kFromOutermostCall };

// Writes a schema::Call or a schema::Collective when it ends. Until then, the capture has it as
// unfinished, and the GPU work that its thread submits is tied to it.
template <class Row>
class OpenCall {
 public:
  // `details` has what is particular to the call.
  [[gnu::always_inline]] OpenCall(const FunctionName& name, const Row& details,
                                  Arrows arrows = Arrows::kFromThisCall) noexcept
      : row_(details),
        outer_(context::current.call),
        has_arrows_(arrows == Arrows::kFromThisCall || outer_.correlation == 0) {
    const std::uint64_t correlation = context::new_correlation();  // it waits for earlier stores
    context::copy_trace_to(row_);
    row_.name = name.id();
    row_.thread = context::thread_id();
    generation_ = context::current.described_in;
    row_.start = boot_ns();
    slot_ = pending::show(row_, correlation);
    row_.correlation = correlation;
    if (has_arrows_) context::current.call = {row_.correlation, row_.start, row_.stream, 0};
  }

  [[gnu::always_inline]] ~OpenCall() {
    row_.end = boot_ns();
    if (has_arrows_) {
      row_.operations = context::current.call.operations;
      context::current.call = outer_;
    }
    // A later capture knows neither its thread nor its stream.
    if (generation_ == capture::generation()) capture::write(row_);
    pending::withdraw<Row>(slot_, generation_);
  }

  OpenCall(const OpenCall&) = delete;
  OpenCall& operator=(const OpenCall&) = delete;

  Row& row() noexcept { return row_; }

 private:
  Row row_;
  CallContext outer_;
  pending::Slot<Row>* slot_;
  std::uint32_t generation_;
  bool has_arrows_;
};

inline schema::Call call_to(schema::Api api, std::uint32_t stream = 0) noexcept {
  schema::Call row;
  row.stream = stream;
  row.api = api;
  return row;
}

}  // namespace wavespan::calls
