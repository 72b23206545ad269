#pragma once

#include <cstdint>

namespace wavespan::hsa {

// The loaded runtime's ROCm release, as far as the collector has to tell them apart.
enum class Release : std::uint8_t { kUpTo61, k62, k63, k70, k71, kFrom713 };

Release release() noexcept;

}  // namespace wavespan::hsa
