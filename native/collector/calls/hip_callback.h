// What HIP tells a tracer: each call as it begins and ends, and each kernel and copy once it is
// done.
#pragma once

#include <cstdint>

#include "calls/hip_library.h"

namespace wavespan::calls::hip_callback {

// Call it once, before `report` is installed. The library must last.
void prepare(const HipLibrary& hip) noexcept;
int report(std::uint32_t domain, std::uint32_t operation, void* data) noexcept;

}  // namespace wavespan::calls::hip_callback
