#include "capture/stranded.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdint>

#include "support/loss.h"

namespace wavespan::capture::stranded {
namespace {

using SharedCount = std::atomic<std::uint64_t>;

std::atomic<SharedCount*> shared_count{nullptr};
std::atomic<bool> lacks_capture{false};
LossCounter of_workers{loss::kWorkerWithoutCapture};

}  // namespace

void prepare() noexcept {
  if (shared_count != nullptr) return;
  void* page =
      mmap(nullptr, sizeof(SharedCount), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page != MAP_FAILED) shared_count = static_cast<SharedCount*>(page);
}

void set(bool is_stranded) noexcept { lacks_capture = is_stranded && shared_count != nullptr; }

void drop_record() noexcept {
  if (lacks_capture.load(std::memory_order_relaxed)) ++*shared_count.load();
}

void collect() noexcept {
  if (SharedCount* count = shared_count; count != nullptr && *count != 0) {
    of_workers.add(count->exchange(0));
  }
}

}  // namespace wavespan::capture::stranded
