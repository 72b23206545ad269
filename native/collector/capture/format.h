// The layouts of a spool's files, as docs/capture-format.md describes them.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace wavespan::capture {

inline constexpr std::size_t kBlocksPerSegment = 64;

// In `rows`: a page of these opens each segment, one for each of its blocks.
struct alignas(64) BlockState {
  std::atomic<std::uint64_t> number;         // of the block now here; 0 while there is none
  std::atomic<std::uint64_t> rows_ever;      // committed in this place, by all its blocks
  std::atomic<std::uint64_t> rows_before;    // of those, by earlier blocks
  std::atomic<std::uint64_t> sealed_number;  // equals `number` once the block is full
  std::atomic<std::uint64_t> packed_number;  // the packer sets it to `number` to free the block
  std::atomic<std::int64_t> sealed_at;       // ns, boot clock
  std::atomic<std::uint16_t> kind;
  std::uint32_t packed_again;        // the packer's copy of `packed_number`, against damage
  std::atomic<std::uint64_t> check;  // the block's rows above their checksum, or `kNoRows`
};
static_assert(sizeof(BlockState) == 64);

inline constexpr std::uint64_t kNoRows = 1;  // not 0, which is what a lost state reads as
inline constexpr int kCheckedRowsShift = 48;

// In `pending`: precedes each table of slots. Tables follow each other at multiples of 64 bytes.
struct alignas(64) TableHeader {
  std::atomic<std::uint32_t> kind;  // 0 after the last table
  std::uint32_t slot_bytes;
  std::uint32_t slots;
  std::uint32_t check;  // the sum of the three
};
static_assert(sizeof(TableHeader) == 64);

// What the spool's files must hold, so that a reader notices when part of one is gone.
struct alignas(64) Tally {
  static constexpr std::uint32_t kKind = 0xFFFF;
  std::atomic<std::uint64_t> places;       // for blocks, in `rows`
  std::atomic<std::uint64_t> sealed_rows;  // in all blocks that were ever sealed
  std::atomic<std::uint64_t> catalogue_bytes;
  std::atomic<std::uint64_t> pending_bytes;      // up to the end of the last table
  std::atomic<std::int64_t> next_heartbeat;      // set before the header's
  std::atomic<std::int64_t> last_heartbeat;      // set after it
  std::atomic<std::uint16_t> closing;            // set before `closed`
  std::atomic<std::uint16_t> paused;             // at the last heartbeat
  std::atomic<std::uint32_t> unwritten_records;  // of the catalogue, which a kill would lose
  std::atomic<std::uint64_t> pending_checksum;   // 0 until the file can no longer change
};
static_assert(sizeof(Tally) == 64);

// Opens `pending`.
struct alignas(64) SpoolHeader {
  std::array<char, 8> magic;
  std::uint32_t block_bytes;
  std::uint32_t is_ring;
  std::atomic<std::uint64_t> limit_bytes;       // of `rows`; 0 if there is none
  std::atomic<std::int64_t> heartbeat;          // ns, boot clock
  std::atomic<std::int64_t> heartbeat_unix;     // ns, wall clock
  std::atomic<std::int64_t> overwritten_until;  // ns, boot clock
  std::atomic<std::uint64_t> closed;
  std::uint64_t check;  // the checksum of the first 16 bytes
  TableHeader tally_table;
  Tally tally;
};
static_assert(sizeof(SpoolHeader) == 192);

inline constexpr std::uint16_t kSectionKind = 0;

// For `catalogue`: a raw block of one row, or the section's description, with its checksums.
std::string framed_block(std::uint16_t kind, std::string_view payload);

}  // namespace wavespan::capture
