#include "stacks/python_code.h"

#include <nmmintrin.h>

#include <algorithm>
#include <array>
#include <cstddef>

namespace wavespan::stacks {
namespace {

constexpr std::size_t kMostCharacters = 4096;

struct Characters {
  Address start;
  std::size_t count;
  unsigned width;  // in bytes
};

inline Characters string_in(const PythonCode& code, unsigned offset) {
  constexpr unsigned kCompact = 0x20, kAscii = 0x40;
  const auto string = value_at<Address>(code.object + offset);
  const unsigned state = value_at<std::uint8_t>(string + kStringStateOffset);
  Address start = string + code.layout.compact_size;
  if ((state & kCompact) == 0) {
    start = value_at<Address>(start);
  } else if ((state & kAscii) != 0) {
    start = string + code.layout.ascii_size;
  }
  return {start, std::min(value_at<std::size_t>(string + kLengthOffset), kMostCharacters),
          state >> 2 & 7};
}

Characters line_table_of(const PythonCode& code) {
  const auto bytes = value_at<Address>(code.object + code.layout.line_table);
  return {bytes + kBytesOffset, value_at<std::size_t>(bytes + kLengthOffset), 1};
}

// Of the 16 bytes at a place in a text.
std::uint64_t digest_of(std::uint64_t place, std::uint64_t first, std::uint64_t second) {
  return folded_product(first ^ (place + 1) * 0x2545F4914F6CDD1D, second ^ 0x9E3779B97F4A7C15);
}

[[gnu::always_inline]] inline std::uint64_t fingerprint_of(const Characters& text) {
  const std::size_t bytes = text.count * text.width;
  const auto word_at = [&](std::size_t at) { return value_at<std::uint64_t>(text.start + at); };
  // A sum, so that the processor can overlap the multiplications.
  std::uint64_t sum = 0;
  std::size_t done = 0;
  for (; done + 16 < bytes; done += 16) sum += digest_of(done, word_at(done), word_at(done + 8));
  std::uint64_t last = bytes >= 8 ? word_at(bytes - 8) : 0;
  for (std::size_t i = 0; bytes < 8 && i < bytes; ++i) {
    last = last << 8 | value_at<std::uint8_t>(text.start + i);
  }
  return sum + digest_of(bytes << 32 | 1, bytes - done > 8 ? word_at(done) : 0, last);
}

// The same in a quarter of the instructions, for a table of lines, which can have kilobytes. Two
// tables share one by a chance of 2^-32 at worst, and only matter beside the same names.
[[gnu::target("sse4.2")]] std::uint64_t fingerprint_by_crc(const Characters& table) {
  std::array<std::uint64_t, 4> lanes{};  // so that the processor can overlap them
  std::size_t done = 0;
#pragma GCC unroll 2
  for (; done + sizeof lanes <= table.count; done += sizeof lanes) {
    lanes[0] = _mm_crc32_u64(lanes[0], value_at<std::uint64_t>(table.start + done));
    lanes[1] = _mm_crc32_u64(lanes[1], value_at<std::uint64_t>(table.start + done + 8));
    lanes[2] = _mm_crc32_u64(lanes[2], value_at<std::uint64_t>(table.start + done + 16));
    lanes[3] = _mm_crc32_u64(lanes[3], value_at<std::uint64_t>(table.start + done + 24));
  }
  return digest_of(done + 2, lanes[0] << 32 | lanes[1], lanes[2] << 32 | lanes[3]) +
         fingerprint_of({table.start + done, table.count - done, 1});
}

void append_utf8(std::string& text, std::uint32_t character) {
  if (character >= 0xD800 && character < 0xE000) character = 0xFFFD;
  const int more = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>((more == 0 ? 0 : 0xFF80U >> more) | character >> (6 * more));
  for (int shift = 6 * (more - 1); shift >= 0; shift -= 6) {
    text += static_cast<char>(0x80 | (character >> shift & 0x3F));
  }
}

std::string as_utf8(const Characters& characters) {
  std::string text;
  for (std::size_t i = 0; i < characters.count; ++i) {
    const Address at = characters.start + i * characters.width;
    append_utf8(text, characters.width == 4   ? value_at<std::uint32_t>(at)
                      : characters.width == 2 ? value_at<std::uint16_t>(at)
                                              : value_at<std::uint8_t>(at));
  }
  return text;
}

// 3.10 has pairs: the bytes of code, and their distance from the previous line.
std::int64_t line_by_pairs(const Characters& table, std::int64_t line, std::int64_t offset) {
  constexpr int kNoLine = -128;
  for (std::size_t at = 0; at + 1 < table.count; at += 2) {
    const auto distance = value_at<std::int8_t>(table.start + at + 1);
    if (distance != kNoLine) line += distance;
    offset -= value_at<std::uint8_t>(table.start + at);
    if (offset < 0) return distance != kNoLine ? line : 0;
  }
  return 0;
}

// In groups of six bits, with the sign in the lowest.
std::int64_t signed_number_at(Address at, Address end) {
  std::int64_t number = 0;
  for (unsigned shift = 0; at < end && shift < 36; shift += 6) {
    const std::int64_t group = value_at<std::uint8_t>(at++);
    number |= (group & 63) << shift;
    if (group < 64) break;
  }
  return (number & 1) != 0 ? -(number >> 1) : number >> 1;
}

// Later versions have entries of several forms. Only an entry's first byte has the high bit.
std::int64_t line_by_locations(const Characters& table, std::int64_t line, std::int64_t offset) {
  constexpr unsigned kSameLine = 10, kNoColumns = 13, kNoLocation = 15;
  const Address end = table.start + table.count;
  for (Address at = table.start; at < end; ++at) {
    const unsigned first = value_at<std::uint8_t>(at), form = first >> 3 & 15;
    if (first < 0x80) continue;
    if (form > kSameLine && form != kNoLocation) {
      line += form < kNoColumns ? form - kSameLine : signed_number_at(at + 1, end);
    }
    offset -= 2 * ((first & 7) + 1);
    if (offset < 0) return form != kNoLocation ? line : 0;
  }
  return 0;
}

}  // namespace

std::uint64_t PythonCode::fingerprint_of_contents() const noexcept {
  Fingerprint all;
  all.add(fingerprint_of(string_in(*this, layout.name)),
          fingerprint_of(string_in(*this, layout.file)));
  const Characters lines = line_table_of(*this);
  all.add(__builtin_cpu_supports("sse4.2") ? fingerprint_by_crc(lines) : fingerprint_of(lines),
          value_at<std::uint32_t>(object + layout.first_line));
  return all.value();
}

std::string PythonCode::name() const { return as_utf8(string_in(*this, layout.name)); }
std::string PythonCode::file() const { return as_utf8(string_in(*this, layout.file)); }

std::uint32_t PythonCode::line_at(std::int64_t offset) const noexcept {
  const auto first = value_at<std::int32_t>(object + layout.first_line);
  const auto find = layout.minor == 10 ? line_by_pairs : line_by_locations;
  return std::max<std::int64_t>(find(line_table_of(*this), first, offset), 0);
}

}  // namespace wavespan::stacks
