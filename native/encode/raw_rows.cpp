// Checks the collector's raw rows, and copies them into columns.
#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "unaligned.h"

extern "C" {
#include "pack_api.h"
}

namespace wavespan::encode {
namespace {

constexpr std::size_t kMostRowBytes = 4096;

template <typename T>
void mark_changes(const char* first, const char* rows, std::size_t count, std::size_t row_bytes,
                  char* changed) {
  const T usual = load<T>(first, 0);
  T bits = 0;
  for (std::size_t row = 0; row < count; ++row) bits |= load<T>(rows + row * row_bytes, 0) ^ usual;
  store(changed, 0, bits);
}

// Most fields hold one value for long stretches, and need no column.
bool has_all_columns(const WsRowShape& shape, const char* rows, std::size_t count) {
  std::array<char, kMostRowBytes> changed;
  const auto* first = static_cast<const char*>(shape.first_row);
  std::size_t at = 0;
  for (; at + 8 <= shape.row_bytes; at += 8) {
    mark_changes<std::uint64_t>(first + at, rows + at, count, shape.row_bytes, &changed[at]);
  }
  for (; at < shape.row_bytes; ++at) {
    mark_changes<std::uint8_t>(first + at, rows + at, count, shape.row_bytes, &changed[at]);
  }
  bool has_all = true;
  for (WsField* field = shape.fields; field != shape.fields + shape.field_count; ++field) {
    const char* own = &changed[field->offset];
    field->needs_column = field->column == nullptr &&
                          std::any_of(own, own + field->width, [](char bits) { return bits != 0; });
    has_all &= !field->needs_column;
  }
  return has_all;
}

}  // namespace
}  // namespace wavespan::encode

using wavespan::encode::load;
using wavespan::encode::store;

uint64_t ws_weighted_sum(const void* data, size_t first, size_t after) {
  std::uint64_t sum = 0;
  for (std::size_t word = first; word < after; ++word) {
    sum += load<std::uint64_t>(data, word) * (2 * word + 1);
  }
  return sum;
}

bool ws_take_rows(const WsRowShape* shape, const void* rows, size_t count, size_t at) {
  const auto* bytes = static_cast<const char*>(rows);
  if (!wavespan::encode::has_all_columns(*shape, bytes, count)) return false;
  const std::size_t row_bytes = shape->row_bytes;
  for (std::size_t index = 0; index < shape->field_count; ++index) {
    const WsField field = shape->fields[index];
    if (field.column == nullptr) continue;
    wavespan::encode::with_unsigned(field.width, [=](auto zero) {
      for (std::size_t row = 0; row < count; ++row) {
        const char* value = bytes + row * row_bytes + field.offset;
        store(field.column, at + row, load<decltype(zero)>(value, 0));
      }
    });
  }
  return true;
}

WsTimes ws_check_times(const void* starts, const void* ends, size_t rows, WsTimeLimits limits,
                       void* possible) {
  using Limits = std::numeric_limits<std::int64_t>;
  WsTimes found{Limits::max(), Limits::min(), 0};
  for (std::size_t row = 0; row < rows; ++row) {
    const auto start = load<std::int64_t>(starts, row);
    const auto end = load<std::int64_t>(ends, row);
    const bool is_possible =
        (start > 0 && end >= start && end < limits.latest && end - start < limits.longest) ||
        (limits.may_be_untimed && start == 0 && end == 0);
    found.first = std::min(found.first, start);
    found.last = std::max(found.last, end);
    found.impossible += is_possible ? 0 : 1;
    if (possible != nullptr) store(possible, row, is_possible);
  }
  return found;
}
