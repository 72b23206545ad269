// Nobody is there to correct a variable, so a bad one gives way to its default. `attach` has a
// user, and is refused instead.
#pragma once

#include <functional>

#include "state/settings.h"

namespace wavespan::session {

// Calls `start` until it throws no BadSetting. Each bad value is replaced, with a note in every
// capture of the process, and one warning for all.
void start_despite_bad_settings(Settings& settings, const std::function<void()>& start);

}  // namespace wavespan::session
