#pragma once

#include "support/libraries.h"

namespace wavespan::calls {

// Hooks the dispatch table of one copy of HIP, unless that will offer it or has none, as in 6.0.
// False if its calls will not reach us that way.
bool find_hip_table(const LoadedLibrary& hip);

// Whether HIP's calls reach us through a dispatch table.
bool hip_table_is_hooked() noexcept;

}  // namespace wavespan::calls
