// The bit fields of a sample, which differ between GPU families.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "sampling/abi.h"
#include "wavespan_schema.h"

namespace wavespan::sampling {

enum class Family : std::uint8_t { kGfx90a, kGfx94x, kGfx950, kGfx120x };

// Nothing for a target whose samples we cannot read.
std::optional<Family> family_of(std::string_view gfx) noexcept;

// Nothing for an invalid sample. The row's `address` is still the device's, and it has no ids.
std::optional<schema::PcSample> decode(const pcs::Sample& sample, Family family,
                                       pcs::Method method) noexcept;

}  // namespace wavespan::sampling
