#include "capture/format.h"

namespace wavespan::capture {
namespace {

struct BlockHeader {
  std::array<char, 8> magic{'\x89', 'W', 'S', 'P', 'A', 'N', '\r', '\n'};
  std::uint16_t kind = 0;
  std::uint16_t encoding = 0;  // raw
  std::uint32_t rows = 0;
  std::uint32_t payload_bytes = 0;
  std::uint32_t sources = 0;
  std::uint64_t number = 0;
  std::uint64_t rows_before = 0;
  std::int64_t first = 0;
  std::int64_t last = 0;
  std::uint32_t payload_checksum = 0;
  std::uint32_t header_checksum = 0;
};
static_assert(sizeof(BlockHeader) == 64);

// zlib's CRC-32. Linking zlib could put another version ahead of the application's.
constexpr std::array<std::uint32_t, 256> kRemainders = [] {
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    std::uint32_t value = byte;
    for (int bit = 0; bit < 8; ++bit) value = (value >> 1) ^ ((value & 1) * 0xEDB88320U);
    table[byte] = value;
  }
  return table;
}();

std::uint32_t checksum(std::string_view bytes) {
  std::uint32_t value = ~0U;
  for (const char byte : bytes) {
    value = kRemainders[(value ^ static_cast<unsigned char>(byte)) & 0xFF] ^ (value >> 8);
  }
  return ~value;
}

}  // namespace

std::string framed_block(std::uint16_t kind, std::string_view payload) {
  BlockHeader header;
  const auto* header_bytes = reinterpret_cast<const char*>(&header);
  header.kind = kind;
  header.rows = kind == kSectionKind ? 0 : 1;
  header.payload_bytes = static_cast<std::uint32_t>(payload.size());
  header.payload_checksum = checksum(payload);
  header.header_checksum = checksum({header_bytes, offsetof(BlockHeader, header_checksum)});
  return std::string(header_bytes, sizeof header).append(payload);
}

}  // namespace wavespan::capture
