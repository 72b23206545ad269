#pragma once

#include <cstddef>

namespace wavespan {

// Takes over the cache lines of kBytes at kOffset, so that a later store waits for no other core.
// That matters because a locked instruction waits for every store before it. It counts back from
// the last byte, and so may leave out a first line that is shared with the bytes before. Any
// address will do.
template <std::size_t kBytes = 1, std::size_t kOffset = 0>
[[gnu::always_inline]] inline void prefetch_to_write(const void* address) noexcept {
  constexpr std::size_t kLineBytes = 64;
  if constexpr (kBytes > kLineBytes) prefetch_to_write<kBytes - kLineBytes, kOffset>(address);
  asm("prefetchw %c1(%0)" : : "r"(address), "i"(kOffset + kBytes - 1));
}

}  // namespace wavespan
