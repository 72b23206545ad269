// Copies between submission and their row in the capture. Most keep the application's signal, and a
// thread of ours borrows their times from it. One whose signal other work shares is forwarded.
#pragma once

#include <optional>

#include "hsa/abi.h"
#include "signals/forwarders.h"
#include "wavespan_schema.h"

namespace wavespan::copies {

// Its signal is null if too many are in flight. Else submit the copy with that signal, and then
// call submitted() or cancel().
class InFlight {
 public:
  // `row` lacks only its times.
  InFlight(const schema::Copy& row, hsa::Signal application) noexcept;

  [[nodiscard]] hsa::Signal signal() const noexcept { return signal_; }
  void submitted() noexcept;
  void cancel() noexcept;

  struct Slot;

 private:
  Slot* slot_;
  hsa::Signal signal_{};
  std::optional<SignalForwarder> forwarder_;
};

void begin_session() noexcept;
// Waits a second at most, and counts the rest as unfinished.
void end_session() noexcept;
// For when the runtime unloads: its forwarders will never finish.
void forget_all() noexcept;
void after_fork_in_child() noexcept;

}  // namespace wavespan::copies
