// Names that the application gives to GPUs. They hold for later captures too.
#pragma once

#include <string_view>

#include "hsa/abi.h"

namespace wavespan::markers {

void name_agent(hsa::Agent agent, std::string_view name) noexcept;
// It may come before the runtime is loaded.
void name_hip_device(int device, std::string_view name) noexcept;

}  // namespace wavespan::markers
