// Columns as the debug annotations of a TrackEvent, which Perfetto shows as a slice's arguments.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "columns.h"
#include "wire.h"

namespace wavespan::encode {

// Field numbers: of TrackEvent's annotations, and then of DebugAnnotation.
namespace annotation {
constexpr std::uint32_t kInEvent = 4;
constexpr std::uint32_t kBool = 2, kUnsigned = 3, kSigned = 4, kDouble = 5, kString = 6,
                        kPointer = 7;
}  // namespace annotation

inline std::uint8_t* put_text_annotation(std::uint8_t* out, const WsColumn& column,
                                         std::size_t row) {
  const std::string_view text = text_at(column, row);
  out = put_tag(out, annotation::kInEvent, Wire::kBytes);
  out = put_varint(out, column.key_size + 1 + varint_size(text.size()) + text.size());
  return put_bytes_field(put_key(out, column), annotation::kString, text);
}

// Numbers are most of a trace. They are encoded a column at a time for a block of rows, in loops
// that know their type and whose rounds do not wait for each other.
class NumberAnnotations {
 public:
  // The key, an interned name, takes at most five bytes.
  void add(const WsColumn& column) {
    std::uint8_t header[2 * kSlack] = {};
    std::uint8_t* end = put_key(put_tag(header, annotation::kInEvent, Wire::kBytes) + 1, column);
    end = put_tag(end, value_field(column.type),
                  column.type == WS_DOUBLE ? Wire::kFixed64 : Wire::kVarint);
    fields_.push_back({column, load<std::uint64_t>(header, 0), std::size_t(end - header)});
    stride_ += kMostBytes;
  }

  // Writes one row's annotations. Rows must be asked for in order; there are `count` in all.
  std::uint8_t* put(std::uint8_t* out, std::size_t row, std::size_t count) {
    if (row >= first_ + rows_) encode_block(row, std::min(count - row, kBlockRows));
    const std::uint8_t* const begin = &block_[(row - first_) * stride_];
    return put_padded(out, begin, ends_[row - first_] - begin);
  }

 private:
  static constexpr std::size_t kBlockRows = 64;
  static constexpr std::size_t kMostBytes = 8 + 10;

  struct Field {
    WsColumn column;
    std::uint64_t header;  // all that precedes the value, with 0 for the length
    std::size_t header_size;
  };

  static std::uint32_t value_field(std::uint8_t type) {
    if (type == WS_SIGNED) return annotation::kSigned;
    if (type == WS_DOUBLE) return annotation::kDouble;
    if (type == WS_BOOLEAN) return annotation::kBool;
    return type == WS_ADDRESS ? annotation::kPointer : annotation::kUnsigned;
  }

  __attribute__((noinline)) void encode_block(std::size_t first, std::size_t rows) {
    block_.resize(kBlockRows * stride_);
    first_ = first;
    rows_ = rows;
    for (std::size_t row = 0; row < rows; ++row) ends_[row] = &block_[row * stride_];
    for (const Field& field : fields_) {
      if (field.column.type == WS_DOUBLE) {
        append<std::uint64_t>(field, [](auto* at, auto bits) { return put_fixed64(at, bits); });
      } else if (field.column.type == WS_SIGNED) {
        append_integers<std::int8_t, std::int16_t, std::int32_t>(field);
      } else {
        append_integers<std::uint8_t, std::uint16_t, std::uint32_t>(field);
      }
    }
  }

  template <typename Byte, typename Short, typename Word>
  void append_integers(const Field& field) {
    if (field.column.width == 1) return append_varints<Byte>(field);
    if (field.column.width == 2) return append_varints<Short>(field);
    if (field.column.width == 4) return append_varints<Word>(field);
    append_varints<std::uint64_t>(field);
  }

  template <typename T>
  void append_varints(const Field& field) {
    std::uint64_t bits = 0, least = UINT64_MAX;
    for (std::size_t row = first_; row < first_ + rows_; ++row) {
      const T value = load<T>(field.column.values, row);
      bits |= static_cast<std::uint64_t>(value);
      least &= static_cast<std::uint64_t>(value);  // none is lower
    }
    const unsigned size = varint_size(bits);
    if (bits < 0x80) {
      append<T>(field, [](std::uint8_t* at, std::uint8_t value) { return *at = value, at + 1; });
    } else if (size <= 4 && varint_size(least) == size) {  // as with ids that count up
      const std::uint32_t continued = 0x808080 >> (32 - 8 * size);
      append<T>(field, [=](auto* at, std::uint32_t value) {
        return put_fixed32(at, spread28(value) | continued), at + size;
      });
    } else if (size <= 4) {
      append<T>(field, [](auto* at, std::uint32_t value) { return put_varint28(at, value); });
    } else {
      append<T>(field, [](auto* at, std::uint64_t value) { return put_varint(at, value); });
    }
  }

  template <typename T, typename PutValue>
  void append(const Field& field, PutValue put_value) {
    // Copies, or else each byte stored would make the compiler load them again.
    const auto [column, header, header_size] = Field(field);
    const std::size_t first = first_, rows = rows_;
    for (std::size_t row = 0; row < rows; ++row) {
      if (!is_present(column, first + row)) continue;
      std::uint8_t* const at = ends_[row];
      put_fixed64(at, header);
      std::uint8_t* const end = put_value(at + header_size, load<T>(column.values, first + row));
      at[1] = static_cast<std::uint8_t>(end - at - 2);
      ends_[row] = end;
    }
  }

  // A varint below 2^28, without a branch.
  static std::uint8_t* put_varint28(std::uint8_t* out, std::uint32_t value) {
    value = spread28(value);
    static constexpr std::uint32_t kContinued[] = {0, 0x80, 0x8080, 0x808080};
    const unsigned last = (31 - __builtin_clz(value | 1)) / 8;
    put_fixed32(out, value | kContinued[last]);
    return out + last + 1;
  }

  std::vector<Field> fields_;
  std::vector<std::uint8_t> block_;  // `stride_` bytes for each row
  std::array<std::uint8_t*, kBlockRows> ends_{};
  std::size_t stride_ = kSlack;
  std::size_t first_ = 0;
  std::size_t rows_ = 0;
};

// Columns of any type, as fields of a TrackEvent. Rows must be asked for in order.
class Details {
 public:
  Details(const WsColumn* columns, std::size_t column_count, std::size_t rows) : rows_(rows) {
    for (const WsColumn* column = columns; column != columns + column_count; ++column) {
      if (column->type == WS_FRAGMENT) {
        fragments_.push_back(*column);
      } else if (column->type == WS_TEXT) {
        texts_.push_back(*column);
      } else {
        numbers_.add(*column);
      }
    }
  }

  std::uint8_t* put(std::uint8_t* out, std::size_t row) {
    for (const WsColumn& column : fragments_) out = put_fragment(out, column, row);
    out = numbers_.put(out, row, rows_);
    for (const WsColumn& column : texts_) {
      if (is_present(column, row)) out = put_text_annotation(out, column, row);
    }
    return out;
  }

 private:
  std::size_t rows_;
  std::vector<WsColumn> fragments_;
  std::vector<WsColumn> texts_;
  NumberAnnotations numbers_;
};

}  // namespace wavespan::encode
