// Events. A thread fills its writer's block of that kind, so writing one usually takes no wait, no
// system call and no page fault. A row that finds no room is dropped and counted here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "wavespan_schema.h"

namespace wavespan::capture {

// A text, and the field of the row that is to refer to it.
struct RowText {
  const schema::Text* field;
  std::string_view text;
};

void write_rows(std::uint16_t kind, const void* rows, std::size_t size, std::size_t count) noexcept;
void write_row_with_texts(std::uint16_t kind, const void* row, std::size_t size,
                          std::initializer_list<RowText> texts) noexcept;

template <class Row>
void write(const Row& row) noexcept {
  write_rows(Row::kKind, &row, sizeof row, 1);
}

// Quicker ways for the two kinds that come by the million.
void write(const schema::Call& row) noexcept;
void write_dispatches(const schema::Dispatch* rows, std::size_t count) noexcept;

template <class Row>
void write(const Row* rows, std::size_t count) noexcept {
  write_rows(Row::kKind, rows, sizeof(Row), count);
}

// `write(marker, {{&marker.text, message}})`. A text over 16 KiB is cut, and counted.
template <class Row>
void write(const Row& row, std::initializer_list<RowText> texts) noexcept {
  write_row_with_texts(Row::kKind, &row, sizeof row, texts);
}

}  // namespace wavespan::capture
