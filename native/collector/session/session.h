// A session is one recording: it opens a capture, switches services on, and closes both again.
// Without one the collector is dormant, and only tracks agents, queues and code objects.
//
// Any thread may call these, but not from a service's hook.
#pragma once

#include <string>

#include "state/settings.h"

namespace wavespan::session {

// Returns why it could not, or else nothing. It fails while another session runs.
std::string start(const Settings& settings) noexcept;
// Collects what has finished, within a bounded time, and closes the capture.
void stop() noexcept;

}  // namespace wavespan::session
