// A wait for a stream can return before HIP's signal handler has reported the stream's work. With a
// tracer's callback that handler reads the stream, so the stream must not be destroyed until then.
#pragma once

#include <cstdint>

#include "hsa/functions.h"

namespace wavespan::hip_late_handlers {

using Callback = bool (*)(std::int64_t value, void* argument);

void patch_runtime();
// Handlers are passed on untouched until then.
void start_watching() noexcept;
// The signal may be 0, or destroyed.
bool has_dropped(hsa::Signal signal) noexcept;
// Waits for the handlers whose signals have dropped. False if it gave up.
bool wait_for_ready() noexcept;

}  // namespace wavespan::hip_late_handlers
