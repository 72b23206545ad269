#pragma once

#include <cstddef>
#include <cstdint>

namespace wavespan {

// A place among 2^kBits for a handle or an address, whose low bits are mostly the same.
template <unsigned kBits>
constexpr std::size_t hash_place(std::uint64_t key) noexcept {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  return key * kGoldenRatio >> (64 - kBits);
}

}  // namespace wavespan
