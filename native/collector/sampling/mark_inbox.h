// Carries marks from launching threads to the correlator. Each queue has a box of its own, and
// places one dispatch at a time, so a launch waits at most for two vectors to swap.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "sampling/correlator.h"
#include "support/guarded.h"
#include "support/spin_lock.h"

namespace wavespan::sampling {

class MarkInbox {
 public:
  static constexpr std::uint32_t kDoorbells = 1024;

  // The boxes keep their room, so this allocates only while the launch rate sets new records.
  void post(const Mark& mark) {
    std::atomic<Box*>& place = by_doorbell_[mark.slot.doorbell];
    Box* box = place.load(std::memory_order_acquire);
    if (box == nullptr) {
      box = new Box;  // never freed: a later queue gets the same doorbell
      box->next = boxes_.load();
      while (!boxes_.compare_exchange_weak(box->next, box)) {
      }
      place.store(box, std::memory_order_release);
    }
    if (!box->lock.lock()) return;
    guarded([&] { box->posted.push_back(mark); });
    box->lock.unlock();
  }

  // On one thread at a time.
  template <class Visit>
  void collect(Visit visit) {
    for (Box* box = boxes_.load(); box != nullptr; box = box->next) {
      box->taken.clear();
      if (!box->lock.lock()) continue;
      box->taken.swap(box->posted);
      box->lock.unlock();
      for (const Mark& mark : box->taken) visit(mark);
    }
  }

 private:
  struct alignas(64) Box {
    SpinLock lock;
    std::vector<Mark> posted;
    std::vector<Mark> taken;
    Box* next = nullptr;
  };

  std::array<std::atomic<Box*>, kDoorbells> by_doorbell_{};
  std::atomic<Box*> boxes_{nullptr};
};

}  // namespace wavespan::sampling
