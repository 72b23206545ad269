// Turns arbitrary bytes into the valid UTF-8 that receivers insist on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "wire.h"

namespace wavespan::encode {

constexpr std::size_t kMostBytesPerTextByte = 6;  // JSON's \u0001
constexpr std::string_view kHexDigits = "0123456789abcdef";

struct TextLimits {
  std::size_t bytes;
  std::size_t characters;
};

// The length of the character that begins `text`, or 0 if it is not valid UTF-8.
inline std::size_t character_size(std::string_view text) {
  const auto byte = [text](std::size_t at) { return static_cast<std::uint8_t>(text[at]); };
  const std::uint8_t lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const std::size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (text.size() < size) return 0;
  // These rule out overlong forms, surrogates and what lies beyond U+10FFFF.
  const std::uint8_t lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const std::uint8_t highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  if (byte(1) < lowest || byte(1) > highest) return 0;
  for (std::size_t at = 2; at < size; ++at) {
    if ((byte(at) & 0xc0) != 0x80) return 0;
  }
  return size;
}

inline std::uint8_t* put_hex_byte(std::uint8_t* out, std::uint8_t byte) {
  out[0] = kHexDigits[byte >> 4];
  out[1] = kHexDigits[byte & 15];
  return out + 2;
}

// A byte that is not UTF-8 becomes the text `\xNN`, as in Python's "backslashreplace".
template <bool kJson>
std::uint8_t* put_text(std::uint8_t* out, std::string_view text, TextLimits limits) {
  std::size_t at = 0;
  for (std::size_t characters = 0; at < text.size(); ++characters) {
    if (characters >= limits.characters) return out;
    const auto lead = static_cast<std::uint8_t>(text[at]);
    const std::size_t size = character_size(text.substr(at));
    if (at + std::max<std::size_t>(size, 1) > limits.bytes) return put_bytes(out, "…");
    if (size == 0) {
      characters += 3;
      if (characters >= limits.characters) return out;
      out = put_hex_byte(put_bytes(out, kJson ? "\\\\x" : "\\x"), lead);
    } else if (size > 1) {
      out = put_bytes(out, text.substr(at, size));
    } else if (kJson && lead < 0x20) {
      out = put_hex_byte(put_bytes(out, "\\u00"), lead);
    } else {
      if (kJson && (lead == '"' || lead == '\\')) *out++ = '\\';
      *out++ = lead;
    }
    at += std::max<std::size_t>(size, 1);
  }
  return out;
}

}  // namespace wavespan::encode
