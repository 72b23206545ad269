#include <emmintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

extern "C" {
#include "copy_api.h"
}

void ws_copy_past_cache(void* to, const void* from, size_t bytes) {
  constexpr std::size_t kStep = sizeof(__m128i);
  auto* const out = static_cast<char*>(to);
  const auto* const in = static_cast<const char*>(from);
  std::size_t at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kStep);
  std::memcpy(out, in, at);
  for (; at + kStep <= bytes; at += kStep) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(out + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + at)));
  }
  std::memcpy(out + at, in + at, bytes - at);
  _mm_sfence();  // another thread hands the bytes on
}
