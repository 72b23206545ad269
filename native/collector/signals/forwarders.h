// Work that shares its signal with other work cannot lend us its times. So it gets a signal of ours
// instead. A thread of ours waits for that, and passes the completion on.
#pragma once

#include <atomic>
#include <cstdint>

#include "hsa/abi.h"

namespace wavespan {

// Its signal is null if none is left; else submit the work with it, or cancel(). Work that finished
// before later work did is passed on before it.
class SignalForwarder {
 public:
  // Runs just before the application's signal is decremented, while `own` has the times. GPU work
  // may be waiting, so it must not block or do I/O.
  using Finished = void (*)(hsa::Signal own, hsa::Signal application, void* data);

  // The completion is passed on whatever becomes of the session meanwhile.
  SignalForwarder(hsa::Signal application, Finished finished, void* data) noexcept;

  [[nodiscard]] hsa::Signal signal() const noexcept;
  // For work that was not submitted after all: nothing is called and nothing is passed on.
  void cancel() noexcept;

  // The same for the forwarder with this `data`, whose queue has been destroyed.
  static void cancel_with(const void* data) noexcept;

  // Whether a forwarder has yet to decrement the signal.
  static bool will_decrement(hsa::Signal application) noexcept;

  // A program that has seen later work complete counts on the signals of the earlier. So call this
  // before it uses any signal. It also waits for the runtime to let go of one that has just
  // dropped.
  static void pass_on_finished() noexcept {
    if (any_pending()) pass_on_from_application();
  }
  static bool any_pending() noexcept { return pending.load(std::memory_order_acquire) != 0; }

  struct Slot;
  static inline std::atomic<std::uint32_t> pending{0};

 private:
  static void pass_on_from_application() noexcept;

  Slot* slot_ = nullptr;
};

}  // namespace wavespan
