// A copy engine writes its times where only the runtime can put them. So those of a forwarded copy
// are kept here, and the application's query is answered with them.
#pragma once

#include "hsa/abi.h"

namespace wavespan::copy_times {

// Has hsa_amd_profiling_get_async_copy_time answer with `ns`. False if there is no room.
bool keep(hsa::Signal application, hsa::Interval ns) noexcept;
// False if the signal has its own.
bool find(hsa::Signal application, hsa::Interval& ns) noexcept;
// For a signal that goes to another copy, or is destroyed.
void forget(hsa::Signal application) noexcept;
void forget_all() noexcept;

}  // namespace wavespan::copy_times
