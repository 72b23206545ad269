#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "support/hash.h"

namespace wavespan {

// A map of fixed size from non-zero handles to values, for hot paths: it takes no lock and finds a
// key within one cache line. Values stay in place, and keep what an erased key left in them.
template <class Value, unsigned kBucketBits>
class HandleTable {
 public:
  Value* find(std::uint64_t key) noexcept {
    const std::size_t first = bucket_of(key);
    if (keys_[first].load(std::memory_order_acquire) == key) return &values_[first];  // as usual
    for (std::size_t i = first + 1; i < first + kWays; ++i) {
      if (keys_[i].load(std::memory_order_acquire) == key) return &values_[i];
    }
    return nullptr;
  }

  // Null if the key's bucket is full.
  Value* find_or_add(std::uint64_t key) noexcept {
    if (Value* value = find(key)) return value;
    const std::size_t first = bucket_of(key);
    for (std::size_t i = first; i < first + kWays; ++i) {
      std::uint64_t found = 0;
      if (keys_[i].compare_exchange_strong(found, key) || found == key) return &values_[i];
    }
    return nullptr;
  }

  void erase(const Value* value) noexcept {
    keys_[value - values_.data()].store(0, std::memory_order_release);
  }

  // Keys that come or go meanwhile may be left out.
  template <class Visit>
  void for_each_key(Visit visit) const {
    for (const auto& stored : keys_) {
      if (const std::uint64_t key = stored.load(std::memory_order_acquire); key != 0) visit(key);
    }
  }

  // `reset` sees the value of each key that there was.
  template <class Reset = void (*)(Value&)>
  void clear(Reset reset = [](Value&) {}) noexcept {
    for (std::size_t i = 0; i < kSize; ++i) {
      if (keys_[i].load(std::memory_order_relaxed) == 0) continue;  // untouched pages stay unbacked
      reset(values_[i]);
      keys_[i] = 0;
    }
  }

 private:
  static constexpr std::size_t kWays = 8;
  static constexpr std::size_t kSize = kWays << kBucketBits;

  static std::size_t bucket_of(std::uint64_t key) noexcept {
    return hash_place<kBucketBits>(key) * kWays;
  }

  alignas(64) std::array<std::atomic<std::uint64_t>, kSize> keys_{};
  std::array<Value, kSize> values_{};
};

}  // namespace wavespan
