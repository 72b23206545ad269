// To time a dispatch or a copy we put a signal of ours in place of the application's. This passes
// the completion on, and has the application's timing queries still answer with the work's times.
#pragma once

#include <cstdint>

#include "hsa/abi.h"
#include "state/categories.h"

namespace wavespan::forwarding {

inline constexpr Categories kCategories = category::kKernel | category::kPcSample | category::kCopy;

// Forwarding on the host: the runtime's handler thread waits for a pooled signal with an interrupt.
// That signal is null if none is left; else submit the work with it, or cancel(). Work that
// finished before later work did is forwarded before it.
class Relay {
 public:
  // Runs on the forwarding thread just before the application's signal is decremented, while `own`
  // has the times. GPU work may be waiting, so it must not block or do I/O.
  using Finished = void (*)(hsa::Signal own, hsa::Signal application, void* data);

  // `application` may be null. It is forwarded whatever becomes of the session meanwhile.
  Relay(hsa::Signal application, Finished finished, void* data,
        const hsa::Queue* queue = nullptr) noexcept;

  [[nodiscard]] hsa::Signal signal() const noexcept;
  // For work that was not submitted after all: nothing is called and nothing is forwarded.
  void cancel() noexcept;

  struct Slot;

 private:
  Slot* slot_ = nullptr;
};

// A signal that drops to zero once the queue's relays so far are forwarded, or null if they are.
// Submit one barrier packet that both waits for it and completes it.
hsa::Signal gate_for(const hsa::Queue& queue) noexcept;
// For a queue about to be destroyed: the next one at its address must not wait for its relays.
void forget_queue(const hsa::Queue& queue) noexcept;

// Forwarding by a barrier packet leaves the barrier's times in the application's signal. So, for as
// long as that signal stands for the dispatch, its times are looked up here.
struct DispatchTimes;
// Null if there is no room.
DispatchTimes* redirect_dispatch_times(hsa::Signal application, hsa::Signal own) noexcept;
// Call it before `own` is used again.
void keep_dispatch_times(DispatchTimes& times, hsa::Signal own) noexcept;

// Has hsa_amd_profiling_get_async_copy_time answer with `ns`. False if there is no room.
bool keep_copy_times(hsa::Signal application, hsa::Interval ns) noexcept;

// For a signal that goes to the hardware as it is, and so gets true times of its own.
void forget_times(hsa::Signal application) noexcept;

}  // namespace wavespan::forwarding
