// The time and the sequence, with which each packet begins.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "wire.h"

namespace wavespan::encode {

// All but a time's low 28 bits stay the same for a quarter of a second, and are encoded only once.
class Stamps {
 public:
  explicit Stamps(std::uint32_t sequence) : sequence_(sequence) { keep(0); }

  std::uint8_t* put(std::uint8_t* out, std::uint64_t time) {
    if (__builtin_expect(time >> 28 != high_, 0)) keep(time >> 28);
    out = put_tag(out, kTimestamp, Wire::kVarint);
    out = put_fixed32(out, spread28(time) | 0x80808080);
    std::memcpy(out, rest_.data(), kRestBytes);
    return out + rest_size_;
  }

 private:
  static constexpr std::uint32_t kTimestamp = 8, kSequence = 10;  // of TracePacket
  static constexpr std::size_t kRestBytes = 16;

  void keep(std::uint64_t high) {
    high_ = high;
    std::uint8_t* const end = put_varint(rest_.data(), high);
    rest_size_ = put_varint_field(end, kSequence, sequence_) - rest_.data();
  }

  std::uint32_t sequence_;
  std::uint64_t high_ = 0;
  std::size_t rest_size_ = 0;
  std::array<std::uint8_t, kRestBytes + kSlack> rest_{};
};

}  // namespace wavespan::encode
