#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <vector>

extern "C" {
#include "sqlite_api.h"
}

namespace {

constexpr std::size_t kFileHeaderBytes = 100;
constexpr std::uint8_t kInteriorPage = 5;
constexpr std::uint8_t kLeafPage = 13;
constexpr int kDeepestTree = 20;           // SQLite's own limit
constexpr std::size_t kLeafOverhead = 35;  // a payload that leaves less of a page overflows it
// Bytes of a value, by serial type. From 12 on, types are texts and blobs.
constexpr std::array<std::uint8_t, 12> kValueBytes{0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0};

constexpr std::uint64_t kEmptyText = 13;
constexpr std::uint64_t kMostHexDigits = 15;  // so that the number is never negative

// Big-endian numbers within bounds. Reading past them gives zeros, and makes `sound` false.
class Bytes {
 public:
  Bytes(const std::uint8_t* page, std::size_t at, std::size_t end)
      : page_(page), at_(at), end_(end) {}

  std::uint8_t byte() {
    const std::size_t at = at_++;
    return at < end_ ? page_[at] : 0;
  }

  std::uint64_t fixed(std::size_t size) {
    std::uint64_t value = 0;
    for (std::size_t index = 0; index < size; ++index) value = value << 8 | byte();
    return value;
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int index = 0; index < 8; ++index) {
      const std::uint8_t part = byte();
      value = value << 7 | (part & 0x7F);
      if (part < 0x80) return value;
    }
    return value << 8 | byte();
  }

  void skip(std::uint64_t size) { at_ = size > end_ ? end_ + 1 : at_ + size; }
  [[nodiscard]] std::size_t at() const { return at_; }
  [[nodiscard]] bool sound() const { return at_ <= end_; }

 private:
  const std::uint8_t* page_;
  std::size_t at_;
  std::size_t end_;
};

bool read_hex(Bytes& text, std::uint64_t size, std::int64_t& number) {
  if (size < 3 || size > 2 + kMostHexDigits || text.byte() != '0' || text.byte() != 'x')
    return false;
  number = 0;
  for (std::uint64_t index = 2; index < size; ++index) {
    const std::uint8_t digit = text.byte();
    const bool is_letter = digit >= 'a' && digit <= 'f';
    if (!is_letter && (digit < '0' || digit > '9')) return false;
    number = number * 16 + (is_letter ? digit - 'a' + 10 : digit - '0');
  }
  return true;
}

class TableReader {
 public:
  explicit TableReader(const WsSqliteRead& request) : request_(request) {}

  std::int64_t read() {
    std::array<std::uint8_t, kFileHeaderBytes> header{};
    if (!load(header.data(), header.size(), 0)) return -1;
    const std::size_t declared = Bytes(header.data(), 16, header.size()).fixed(2);
    page_bytes_ = declared == 1 ? 65536 : declared;
    if (page_bytes_ < 512) return -1;
    usable_bytes_ = page_bytes_ - header[20];
    pages_.resize(page_bytes_ * kDeepestTree);
    return visit(request_.root_page, 0) ? static_cast<std::int64_t>(rows_) : -1;
  }

 private:
  bool load(std::uint8_t* into, std::size_t size, std::uint64_t offset) const {
    return pread(request_.file, into, size, static_cast<off_t>(offset)) ==
           static_cast<ssize_t>(size);
  }

  // Every leaf must have rows, with rising ids, so a damaged tree cannot make this go in circles.
  // NOLINTNEXTLINE(misc-no-recursion)
  bool visit(std::uint64_t number, int depth) {
    if (number < 2 || depth == kDeepestTree) return false;  // page 1 holds the schema
    std::uint8_t* page = &pages_[page_bytes_ * depth];
    if (!load(page, page_bytes_, (number - 1) * page_bytes_)) return false;
    const bool leaf = page[0] == kLeafPage;
    const std::uint64_t cells = Bytes(page, 3, usable_bytes_).fixed(2);
    if (!cells || (!leaf && page[0] != kInteriorPage)) return false;
    Bytes pointers(page, leaf ? 8 : 12, usable_bytes_);
    for (std::uint64_t index = 0; index < cells && !done_; ++index) {
      Bytes cell(page, pointers.fixed(2), usable_bytes_);
      if (!pointers.sound()) return false;
      if (leaf) {
        if (!take_row(page, cell)) return false;
        continue;
      }
      const std::uint64_t child = cell.fixed(4);
      const auto last_below = static_cast<std::int64_t>(cell.varint());
      if (!cell.sound()) return false;
      if (last_below >= request_.first_rowid && !visit(child, depth + 1)) return false;
    }
    return leaf || done_ || visit(Bytes(page, 8, usable_bytes_).fixed(4), depth + 1);
  }

  bool take_row(const std::uint8_t* page, Bytes cell) {
    const std::uint64_t size = cell.varint();
    const auto rowid = static_cast<std::int64_t>(cell.varint());
    if (!cell.sound() || (previous_ && rowid <= *previous_)) return false;
    previous_ = rowid;
    done_ = rowid > request_.last_rowid;
    if (done_ || rowid < request_.first_rowid) return true;
    if (rows_ == request_.capacity) return false;
    if (size > usable_bytes_ - kLeafOverhead || cell.at() + size > usable_bytes_) return false;
    request_.values[rows_] = rowid;
    return take_values(page, cell.at(), cell.at() + size);
  }

  bool take_values(const std::uint8_t* page, std::size_t begin, std::size_t end) {
    Bytes record(page, begin, end);
    const std::uint64_t header_bytes = record.varint();
    if (header_bytes > end - begin) return false;
    Bytes types(page, record.at(), begin + header_bytes);
    Bytes values(page, begin + header_bytes, end);
    std::int64_t* out = request_.values + rows_++;
    for (std::uint32_t place = 0, column = 0; column < request_.column_count; ++place) {
      const std::uint64_t type = types.varint();
      const std::uint64_t size = type < kValueBytes.size() ? kValueBytes[type] : (type - 12) / 2;
      if (place != request_.places[column]) {
        values.skip(size);
        continue;
      }
      const bool is_handle = column < 64 && (request_.handles >> column & 1) != 0;
      ++column;
      out += request_.capacity;
      if (type == kEmptyText) {
        *out = request_.null_value;
      } else if (type == 7 || type > 9) {  // a real, a text or a blob
        const bool is_text = type > kEmptyText && type % 2 == 1;
        if (!is_handle || !is_text || !read_hex(values, size, *out)) return false;
      } else if (size) {
        const std::uint64_t sign = std::uint64_t{1} << (8 * size - 1);
        *out = static_cast<std::int64_t>((values.fixed(size) ^ sign) - sign);
      } else {
        *out = type ? static_cast<std::int64_t>(type) - 8 : request_.null_value;
      }
    }
    return types.sound() && values.sound();
  }

  const WsSqliteRead& request_;
  std::vector<std::uint8_t> pages_;  // one for each level of the tree
  std::size_t page_bytes_ = 0;
  std::size_t usable_bytes_ = 0;
  std::uint64_t rows_ = 0;
  std::optional<std::int64_t> previous_;
  bool done_ = false;
};

}  // namespace

int64_t ws_sqlite_read(const WsSqliteRead* request) {
  try {
    return TableReader(*request).read();
  } catch (const std::bad_alloc&) {
    return -1;
  }
}
