// To time a copy, or a dispatch that shares its signal with other work, we put a signal of ours in
// place of the application's. A thread of ours waits for it, and passes the completion on.
#pragma once

#include <cstdint>

#include "hsa/abi.h"

namespace wavespan {

// Its signal is null if none is left; else submit the work with it, or cancel(). Work that finished
// before later work did is passed on before it.
class Relay {
 public:
  // Runs just before the application's signal is decremented, while `own` has the times. GPU work
  // may be waiting, so it must not block or do I/O.
  using Finished = void (*)(hsa::Signal own, hsa::Signal application, void* data);
  // A program that has seen a later packet of a queue complete counts on the signals of the earlier
  // ones. So a dispatch's relay is also passed on as soon as the program looks at any signal.
  enum class Work : std::uint8_t { kCopy, kDispatch };

  // The completion is passed on whatever becomes of the session meanwhile.
  Relay(Work work, hsa::Signal application, Finished finished, void* data) noexcept;

  [[nodiscard]] hsa::Signal signal() const noexcept;
  // For work that was not submitted after all: nothing is called and nothing is passed on.
  void cancel() noexcept;

  struct Slot;

 private:
  Slot* slot_ = nullptr;
};

}  // namespace wavespan
