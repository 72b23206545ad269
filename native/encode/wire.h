// Protobuf's wire format. Each function writes at `out` and returns the end of what it wrote.
// None checks for room, and each may scribble on the kSlack bytes past that end: a caller checks
// once per row against an upper bound.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace wavespan::encode {

constexpr std::size_t kSlack = 32;

enum class Wire : std::uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

inline std::size_t varint_size(std::uint64_t value) {
  return ((63 - __builtin_clzll(value | 1)) * 9 + 73) / 64;
}

inline std::uint8_t* put_fixed64(std::uint8_t* out, std::uint64_t value) {
  std::memcpy(out, &value, sizeof value);
  return out + sizeof value;
}

inline std::uint8_t* put_fixed32(std::uint8_t* out, std::uint32_t value) {
  std::memcpy(out, &value, sizeof value);
  return out + sizeof value;
}

// The low 28 bits, seven to a byte.
inline std::uint32_t spread28(std::uint32_t value) {
  value = (value & 0x00003fff) | (value & 0x0fffc000) << 2;
  return (value & 0x007f007f) | (value & 0x3f803f80) << 1;
}

// The low 56 bits, seven to a byte.
inline std::uint64_t spread(std::uint64_t value) {
  value = (value & 0x000000000fffffff) | (value & 0x00fffffff0000000) << 4;
  value = (value & 0x00003fff00003fff) | (value & 0x0fffc0000fffc000) << 2;
  return (value & 0x007f007f007f007f) | (value & 0x3f803f803f803f80) << 1;
}

// Free of branches on the length, which is hard to predict.
inline std::uint8_t* put_varint(std::uint8_t* out, std::uint64_t value) {
  constexpr std::uint64_t kContinued = 0x8080808080808080;
  if (value < 0x80) {
    *out = static_cast<std::uint8_t>(value);
    return out + 1;
  }
  const std::size_t size = varint_size(value);
  if (__builtin_expect(size > 8, 0)) {
    put_fixed64(out, spread(value) | kContinued);
    out[8] = static_cast<std::uint8_t>(value >> 56);  // its top bit also says that more follows
    out[9] = 1;
  } else {
    put_fixed64(out, spread(value) | kContinued >> (72 - 8 * size));
  }
  return out + size;
}

inline std::uint8_t* put_tag(std::uint8_t* out, std::uint32_t field, Wire wire) {
  return put_varint(out, field << 3 | static_cast<std::uint32_t>(wire));
}

inline std::uint8_t* put_bytes(std::uint8_t* out, std::string_view bytes) {
  if (!bytes.empty()) std::memcpy(out, bytes.data(), bytes.size());
  return out + bytes.size();
}

// Copies in whole blocks, so `bytes` must be followed by kSlack readable bytes.
inline std::uint8_t* put_padded(std::uint8_t* out, const std::uint8_t* bytes, std::size_t size) {
  std::size_t done = 0;
  do {
    std::memcpy(out + done, bytes + done, kSlack);
    done += kSlack;
  } while (done < size);
  return out + size;
}

inline std::uint8_t* put_varint_field(std::uint8_t* out, std::uint32_t field, std::uint64_t value) {
  return put_varint(put_tag(out, field, Wire::kVarint), value);
}

inline std::uint8_t* put_fixed64_field(std::uint8_t* out, std::uint32_t field,
                                       std::uint64_t value) {
  return put_fixed64(put_tag(out, field, Wire::kFixed64), value);
}

inline std::uint8_t* put_bytes_field(std::uint8_t* out, std::uint32_t field,
                                     std::string_view bytes) {
  return put_bytes(put_varint(put_tag(out, field, Wire::kBytes), bytes.size()), bytes);
}

// Fills in the `width` bytes that were left before `body` with the length of body..end. A varint
// may be longer than it has to be, which saves a second pass. `width` must be at least
// varint_size(length), and at most 5.
inline void patch_length(std::uint8_t* body, const std::uint8_t* end, std::size_t width) {
  auto length = static_cast<std::size_t>(end - body);
  for (std::uint8_t* at = body - width; at < body - 1; ++at, length >>= 7) {
    *at = static_cast<std::uint8_t>(length | 0x80);
  }
  body[-1] = static_cast<std::uint8_t>(length);
}

}  // namespace wavespan::encode
