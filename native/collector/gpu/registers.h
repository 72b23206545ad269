#pragma once

#include <cstdint>
#include <string_view>

#include "hsa/abi.h"

namespace wavespan {

// As the hardware allocates them, in granules: at least as many as the compiler reports.
struct Registers {
  std::uint32_t vector = 0;
  std::uint32_t accumulation = 0;
  std::uint32_t scalar = 0;
};

constexpr Registers registers_of(const hsa::KernelDescriptor& kernel, std::string_view gfx) {
  constexpr std::uint16_t kWave32 = 1U << 10;
  const std::uint32_t vector_granules = (kernel.resources1 & 0x3F) + 1;
  const bool is_gfx9 = gfx.substr(0, 4) == "gfx9";
  Registers registers;
  registers.scalar = is_gfx9 ? ((kernel.resources1 >> 6 & 0xF) / 2 + 1) * 16 : 128;
  if (gfx == "gfx90a" || gfx.substr(0, 5) == "gfx94" || gfx.substr(0, 5) == "gfx95") {
    // One file holds both kinds, and the descriptor says where the second begins.
    const std::uint32_t both = vector_granules * 8;
    registers.vector = ((kernel.resources3 & 0x3F) + 1) * 4;
    registers.accumulation = both > registers.vector ? both - registers.vector : 0;
    return registers;
  }
  registers.vector = vector_granules * ((kernel.properties & kWave32) != 0 ? 8 : 4);
  if (gfx == "gfx908") registers.accumulation = registers.vector;
  return registers;
}

}  // namespace wavespan
