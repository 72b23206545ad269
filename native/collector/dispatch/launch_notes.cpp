#include "dispatch/launch_notes.h"

#include <sys/mman.h>

#include <new>

#include "hsa/functions.h"
#include "state/switches.h"
#include "support/handle_table.h"

namespace wavespan {
namespace {

HandleTable<std::atomic<LaunchNotes*>, 9> notes_by_queue;

std::uint64_t key_of(const hsa::Queue* queue) { return reinterpret_cast<std::uint64_t>(queue); }

void note(const hsa::Queue* queue, std::uint64_t first_index, std::uint64_t end_index) {
  const auto* entry = notes_by_queue.find(key_of(queue));
  LaunchNotes* notes = entry != nullptr ? entry->load(std::memory_order_acquire) : nullptr;
  if (notes != nullptr && end_index > first_index) {
    notes->write(first_index, end_index - first_index);
  }
}

template <const auto& kFunction>
hsa::Hook<kFunction> next;

template <const auto& kFunction>
std::uint64_t add_index(const hsa::Queue* queue, std::uint64_t count) {
  if (!state::enabled(kDispatchCategories)) return next<kFunction>(queue, count);
  const std::uint64_t first = next<kFunction>(queue, count);
  note(queue, first, first + count);
  return first;
}

template <const auto& kFunction>
std::uint64_t swap_index(const hsa::Queue* queue, std::uint64_t expected, std::uint64_t index) {
  const std::uint64_t found = next<kFunction>(queue, expected, index);
  if (found == expected && state::enabled(kDispatchCategories)) note(queue, found, index);
  return found;
}

// The packets may be ready already, so the note has to come first.
template <const auto& kFunction>
void store_index(const hsa::Queue* queue, std::uint64_t index) {
  if (state::enabled(kDispatchCategories)) {
    note(queue, hsa::queue_load_write_index_relaxed(queue), index);
  }
  next<kFunction>(queue, index);
}

template <const auto&... kFunctions>
void hook_adds() {
  (next<kFunctions>.install(add_index<kFunctions>), ...);
}

template <const auto&... kFunctions>
void hook_swaps() {
  (next<kFunctions>.install(swap_index<kFunctions>), ...);
}

template <const auto&... kFunctions>
void hook_stores() {
  (next<kFunctions>.install(store_index<kFunctions>), ...);
}

}  // namespace

void LaunchNotes::patch_runtime() {
  using namespace hsa;
  hook_adds<queue_add_write_index_scacq_screl, queue_add_write_index_scacquire,
            queue_add_write_index_relaxed, queue_add_write_index_screlease>();
  hook_swaps<queue_cas_write_index_scacq_screl, queue_cas_write_index_scacquire,
             queue_cas_write_index_relaxed, queue_cas_write_index_screlease>();
  hook_stores<queue_store_write_index_relaxed, queue_store_write_index_screlease>();
}

LaunchNotes::LaunchNotes(const hsa::Queue& queue)
    : queue_(queue), backlog_size_(std::size_t{2} * queue.size) {
  void* pages = mmap(nullptr, backlog_size_ * sizeof(Note), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  backlog_ = static_cast<Note*>(pages);
  if (auto* entry = notes_by_queue.find_or_add(key_of(&queue))) *entry = this;
}

LaunchNotes::~LaunchNotes() {
  stop_listening();
  munmap(backlog_, backlog_size_ * sizeof(Note));
}

void LaunchNotes::stop_listening() noexcept {
  auto* entry = notes_by_queue.find(key_of(&queue_));
  LaunchNotes* self = this;
  if (entry != nullptr && entry->compare_exchange_strong(self, nullptr)) {
    notes_by_queue.erase(entry);
  }
}

// Null if the slot is so far ahead that both of its places may be in use.
inline LaunchNotes::Note* LaunchNotes::place_for(std::uint64_t index) noexcept {
  const std::uint64_t ahead = index - read_below();
  if (ahead < kRecent) return &recent_[index % kRecent];
  return ahead < backlog_size_ ? &backlog_[index & (backlog_size_ - 1)] : nullptr;
}

void LaunchNotes::write(std::uint64_t first_index, std::uint64_t count) noexcept {
  const std::uint64_t end_index = first_index + count;
  if (!context::wanted(kDispatchCategories)) {
    for (std::uint64_t index = first_index; index != end_index; ++index) {
      Note* note = place_for(index);
      if (note == nullptr) return;
      note->tag.store(tag_of(index), std::memory_order_release);
    }
    return;
  }
  const Launch launch = context::launch(count);
  for (std::uint64_t index = first_index; index != end_index; ++index) {
    Note* note = place_for(index);
    if (note == nullptr) return;
    // Field by field: a copy of the whole would go through the stack, and stall on its stores.
    const auto later = static_cast<std::uint32_t>(launch.ordinal != 0 ? index - first_index : 0);
    note->launch = {launch.correlation,
                    launch.collective,
                    launch.time,
                    {launch.trace.trace_high, launch.trace.trace_low, launch.trace.parent_span},
                    launch.thread,
                    launch.stream,
                    launch.ordinal + later};
    note->tag.store(tag_of(index) | kWanted, std::memory_order_release);
  }
}

}  // namespace wavespan
