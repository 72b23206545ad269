#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "gpu/kernels.h"

namespace wavespan {

// The kernels that one queue has run, by `kernel_object`. A lookup mostly reads one cache line and
// never divides, unlike std::unordered_map's.
class KernelCache {
 public:
  // Null if it is not known.
  [[nodiscard]] const kernels::Kernel* find(std::uint64_t address) const noexcept {
    const Entry& entry = entries_[place_of(address)];
    return entry.address != 0 ? &entry.kernel : nullptr;
  }

  // One that is not known has no id, and is not selected.
  [[nodiscard]] const kernels::Kernel& find_or_blank(std::uint64_t address) const noexcept {
    return entries_[place_of(address)].kernel;
  }

  void add(std::uint64_t address, kernels::Kernel kernel) {
    if (2 * used_ > mask_) grow();
    if (address != 0) put({address, kernel});
  }

  void clear() noexcept {
    for (Entry& entry : entries_) entry = {};
    used_ = 0;
  }

 private:
  struct Entry {
    std::uint64_t address = 0;
    kernels::Kernel kernel;
  };

  // Its entry, or else the empty one where it belongs.
  [[nodiscard]] std::size_t place_of(std::uint64_t address) const noexcept {
    constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    std::size_t place = (address * kGoldenRatio >> 32) & mask_;
    while (entries_[place].address != address && entries_[place].address != 0) {
      place = (place + 1) & mask_;
    }
    return place;
  }

  void put(const Entry& entry) noexcept {
    entries_[place_of(entry.address)] = entry;
    ++used_;
  }

  void grow() {
    const auto earlier = std::exchange(entries_, std::vector<Entry>(2 * entries_.size()));
    mask_ = entries_.size() - 1;
    used_ = 0;
    for (const Entry& entry : earlier) {
      if (entry.address != 0) put(entry);
    }
  }

  std::size_t mask_ = 63;
  std::size_t used_ = 0;
  std::vector<Entry> entries_ = std::vector<Entry>(mask_ + 1);
};

}  // namespace wavespan
