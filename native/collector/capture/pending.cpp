#include "capture/pending.h"

#include <sys/mman.h>

#include <cerrno>
#include <exception>
#include <vector>

#include "capture/checksum.h"
#include "capture/files.h"
#include "capture/parts.h"
#include "capture/shortage.h"
#include "support/forever.h"
#include "support/undisturbed.h"

namespace wavespan::capture {
namespace {

// Address space only: room for two million dispatches in flight.
constexpr std::size_t kRegionBytes = std::size_t{256} << 20;
constexpr int kPrivateMemory = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Table {
  std::size_t offset;
  std::uint32_t kind;
  std::uint32_t slot_bytes;
  std::uint32_t slots;
};

struct PendingState {
  std::mutex mutex;
  std::string path;  // empty while no capture is open
  char* region = nullptr;
  std::size_t used = sizeof(SpoolHeader);
  std::size_t usable = 0;  // whole pages
  std::vector<Table> tables;
};

std::atomic<Shortage> pending_shortage{kNoShortage};

PendingState& pending_state() { return forever<PendingState>(); }

constexpr std::size_t rounded_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

// Leaves zeros where the file was.
void map_private(const PendingState& pending) {
  if (pending.region == nullptr) return;
  const auto replace = [&](std::size_t offset, std::size_t end, int access) {
    [[maybe_unused]] const void* same =
        mmap(pending.region + offset, end - offset, access, kPrivateMemory | MAP_FIXED, -1, 0);
  };
  replace(0, pending.usable, PROT_READ | PROT_WRITE);
  replace(pending.usable, kRegionBytes, PROT_NONE);
}

// Makes more of the region usable. While a capture is open, all of it maps the file, so that this
// needs neither a descriptor nor address space.
bool grow_to(PendingState& pending, std::size_t bytes) {
  if (pending.region == nullptr) {
    void* region = mmap(nullptr, kRegionBytes, PROT_NONE, kPrivateMemory, -1, 0);
    if (region == MAP_FAILED) return false;
    pending.region = static_cast<char*>(region);
  }
  const std::size_t more = rounded_up(bytes, kPageBytes) - pending.usable;
  if (more == 0) return true;
  char* address = pending.region + pending.usable;
  if (mprotect(address, more, PROT_READ | PROT_WRITE) != 0) return false;
  if (!pending.path.empty()) {
    if (!allocate(pending.path, pending.usable, more, address)) return false;
    prefault(address, more);
  }
  pending.usable += more;
  return true;
}

void write_header(const PendingState& pending, const Table& table) {
  auto* header = reinterpret_cast<TableHeader*>(pending.region + table.offset);
  header->slot_bytes = table.slot_bytes;
  header->slots = table.slots;
  header->check = table.kind + table.slot_bytes + table.slots;
  header->kind.store(table.kind, std::memory_order_release);
}

SpoolHeader& header_of(const PendingState& pending) {
  return *reinterpret_cast<SpoolHeader*>(pending.region);
}

// Once the region has let go of the file, so that no thread can change it any more.
void add_checksum(const std::string& path, std::size_t bytes) {
  auto* header = static_cast<SpoolHeader*>(map_file(path, 0, bytes, nullptr));
  if (header == nullptr) return;
  Checksum checksum;
  checksum.add(header, 0, bytes);
  header->tally.pending_checksum = checksum.value();
  munmap(header, bytes);
}

}  // namespace

void* reserve_pending_bytes(std::uint16_t kind, std::size_t slot_size, std::size_t count) noexcept {
  try {
    PendingState& pending = pending_state();
    const UndisturbedLock lock(pending.mutex);
    const Table table{pending.used, kind, static_cast<std::uint32_t>(slot_size),
                      static_cast<std::uint32_t>(count)};
    const std::size_t first_slot = table.offset + sizeof(TableHeader);
    const std::size_t end = rounded_up(first_slot + (slot_size * count), sizeof(TableHeader));
    if (end > kRegionBytes) return nullptr;
    pending_shortage = grow_to(pending, end) ? kNoShortage : errno;
    if (pending_shortage != kNoShortage) return nullptr;
    pending.tables.push_back(table);
    pending.used = end;
    write_header(pending, table);
    header_of(pending).tally.pending_bytes = end;
    return pending.region + first_slot;
  } catch (const std::exception&) {
    pending_shortage = ENOMEM;
    return nullptr;
  }
}

bool count_if_pending_cannot_grow(std::size_t records) noexcept {
  const Shortage shortage = pending_shortage;
  if (shortage != kNoShortage) count_dropped(shortage, records);
  return shortage != kNoShortage;
}

void disown_pending_slots() noexcept {
  PendingState& pending = pending_state();
  const UndisturbedLock lock(pending.mutex);
  if (pending.region == nullptr) return;
  munmap(pending.region + pending.usable, kRegionBytes - pending.usable);
  pending.region = nullptr;
  pending.used = sizeof(SpoolHeader);
  pending.usable = 0;
  pending.tables.clear();
  LossCounter::slots = nullptr;
}

namespace pending_file {

std::mutex& mutex() { return pending_state().mutex; }

SpoolHeader* open(const std::string& path) {
  PendingState& pending = pending_state();
  const UndisturbedLock lock(pending.mutex);
  if (!grow_to(pending, pending.used) || !create_file(path)) return nullptr;
  pending.path = path;  // so that close() also fills the hole that a failed MAP_FIXED may leave
  if (map_file(path, 0, kRegionBytes, pending.region) == nullptr ||
      mprotect(pending.region + pending.usable, kRegionBytes - pending.usable, PROT_NONE) != 0 ||
      !allocate(path, 0, pending.usable, pending.region)) {
    return nullptr;
  }
  pending_shortage = kNoShortage;
  madvise(pending.region, kRegionBytes, MADV_RANDOM);  // no read-ahead
  prefault(pending.region, pending.usable);
  write_header(pending, {offsetof(SpoolHeader, tally_table), Tally::kKind, sizeof(Tally), 1});
  for (const Table& table : pending.tables) write_header(pending, table);
  header_of(pending).tally.pending_bytes = pending.used;
  return &header_of(pending);
}

void close(bool is_whole) {
  PendingState& pending = pending_state();
  const UndisturbedLock lock(pending.mutex);
  if (pending.path.empty()) return;
  map_private(pending);
  if (is_whole) add_checksum(pending.path, pending.used);
  pending.path.clear();
}

void forget_after_fork() {
  map_private(pending_state());
  pending_state().path.clear();
}

}  // namespace pending_file
}  // namespace wavespan::capture
