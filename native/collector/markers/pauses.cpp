#include "markers/pauses.h"

#include "capture/capture.h"
#include "context/launch_context.h"
#include "state/switches.h"
#include "support/clock.h"

namespace wavespan::markers {

void Pauses::begin() noexcept {
  if (!state::recording(~Categories{0})) return;
  since_ = boot_ns();
  capture_ = capture::generation();
}

void Pauses::end() noexcept {
  const std::uint32_t paused = capture_.exchange(0);
  if (paused == 0 || paused != capture::generation()) return;
  schema::Unrecorded row;
  row.start = since_;
  row.end = boot_ns();
  // Describing a new thread would allocate.
  row.thread = context::current.described_in == paused ? context::current.thread : 0;
  capture::write(row);
}

}  // namespace wavespan::markers
