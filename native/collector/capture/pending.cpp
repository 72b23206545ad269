#include "capture/pending.h"

#include <sys/mman.h>

#include <exception>
#include <vector>

#include "capture/files.h"
#include "capture/parts.h"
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
  std::size_t mapped = 0;  // whole pages
  std::vector<Table> tables;
};

PendingState& pending_state() { return forever<PendingState>(); }

constexpr std::size_t rounded_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

bool map_private(char* address, std::size_t bytes) {
  return bytes == 0 || mmap(address, bytes, PROT_READ | PROT_WRITE, kPrivateMemory | MAP_FIXED, -1,
                            0) != MAP_FAILED;
}

// Backs more of the region: with the file if a capture is open, else with private memory.
bool grow_to(PendingState& pending, std::size_t bytes) {
  if (pending.region == nullptr) {
    void* region = mmap(nullptr, kRegionBytes, PROT_NONE, kPrivateMemory, -1, 0);
    if (region == MAP_FAILED) return false;
    pending.region = static_cast<char*>(region);
  }
  const std::size_t more = rounded_up(bytes, kPageBytes) - pending.mapped;
  if (more == 0) return true;
  char* address = pending.region + pending.mapped;
  if (pending.path.empty()) {
    if (!map_private(address, more)) return false;
  } else {
    if (map_file(pending.path, pending.mapped, more, address) == nullptr) return false;
    prefault(address, more);
  }
  pending.mapped += more;
  return true;
}

void write_header(const PendingState& pending, const Table& table) {
  auto* header = reinterpret_cast<TableHeader*>(pending.region + table.offset);
  header->slot_bytes = table.slot_bytes;
  header->slots = table.slots;
  header->kind.store(table.kind, std::memory_order_release);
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
    if (end > kRegionBytes || !grow_to(pending, end)) return nullptr;
    pending.tables.push_back(table);
    pending.used = end;
    write_header(pending, table);
    return pending.region + first_slot;
  } catch (const std::exception&) {
    return nullptr;
  }
}

namespace pending_file {

std::mutex& mutex() { return pending_state().mutex; }

SpoolHeader* open(const std::string& path) {
  PendingState& pending = pending_state();
  const UndisturbedLock lock(pending.mutex);
  if (!grow_to(pending, pending.used) || !create_file(path)) return nullptr;
  if (map_file(path, 0, pending.mapped, pending.region) == nullptr) {
    const int reason = errno;
    map_private(pending.region, pending.mapped);  // a failed MAP_FIXED may leave a hole
    errno = reason;
    return nullptr;
  }
  prefault(pending.region, pending.mapped);
  for (const Table& table : pending.tables) write_header(pending, table);
  pending.path = path;
  return reinterpret_cast<SpoolHeader*>(pending.region);
}

void close() {
  const UndisturbedLock lock(pending_state().mutex);
  forget_after_fork();
}

void forget_after_fork() {
  map_private(pending_state().region, pending_state().mapped);
  pending_state().path.clear();
}

}  // namespace pending_file
}  // namespace wavespan::capture
