// Reads the columns that Python describes.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "columns_api.h"
#include "unaligned.h"
#include "wire.h"

namespace wavespan::encode {

inline bool is_present(const WsColumn& column, std::size_t row) {
  return column.present == nullptr || column.present[row] != 0;
}

// For WS_UNSIGNED, WS_BOOLEAN, WS_ADDRESS and a fragment's id; for WS_DOUBLE, its bits.
inline std::uint64_t unsigned_at(const WsColumn& column, std::size_t row) {
  if (column.width == 4) return load<std::uint32_t>(column.values, row);
  if (column.width == 8) return load<std::uint64_t>(column.values, row);
  if (column.width == 2) return load<std::uint16_t>(column.values, row);
  return load<std::uint8_t>(column.values, row);
}

inline std::int64_t signed_at(const WsColumn& column, std::size_t row) {
  const unsigned spare = 64 - 8 * column.width;
  return static_cast<std::int64_t>(unsigned_at(column, row) << spare) >> spare;
}

inline std::string_view text_at(const WsColumn& column, std::size_t row) {
  const auto begin = load<std::int32_t>(column.values, row);
  const auto end = load<std::int32_t>(column.values, row + 1);
  return {reinterpret_cast<const char*>(column.bytes) + begin,
          static_cast<std::size_t>(end - begin)};
}

inline WsPiece piece_at(const WsColumn& column, std::size_t row) {
  return column.pieces[unsigned_at(column, row)];
}

inline std::uint8_t* put_fragment(std::uint8_t* out, const WsColumn& column, std::size_t row) {
  const WsPiece piece = piece_at(column, row);
  const std::uint8_t* const bytes = column.bytes + piece.offset;
  if (piece.size <= 8 * kSlack) return put_padded(out, bytes, piece.size);
  std::memcpy(out, bytes, piece.size);
  return out + piece.size;
}

// Makes a fragment of what `put_row(out, row)` writes for each row.
template <typename PutRow>
void put_pieces(std::uint8_t* bytes, WsPiece* pieces, std::size_t rows, PutRow put_row) {
  std::uint32_t offset = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    const auto end = static_cast<std::uint32_t>(put_row(bytes + offset, row) - bytes);
    pieces[row] = {offset, end - offset};
    offset = end;
  }
}

inline std::uint8_t* put_key(std::uint8_t* out, const WsColumn& column) {
  return put_padded(out, column.key, column.key_size);
}

// No row of the column takes more bytes than this, with its key, tags and lengths.
inline std::size_t most_bytes(const WsColumn& column) {
  return std::size_t{column.key_size} + column.widest + 32;
}

}  // namespace wavespan::encode
