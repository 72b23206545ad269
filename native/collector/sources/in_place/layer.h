// Our hooks on the write index and the doorbell must be the first that the application calls. When
// another tool puts its own above them, we add a layer of ours above those.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "hsa/abi.h"

namespace wavespan::in_place {

enum class IndexCall : std::uint8_t { kLoad, kStore, kSwap, kAdd };

// What one layer of hooks replaced. Of each function's memory orders, the strongest stands for all.
struct Layer {
  using SignalStore = void (*)(hsa::Signal, std::int64_t);

  std::uint64_t (*load)(const hsa::Queue*);
  void (*store)(const hsa::Queue*, std::uint64_t);
  std::uint64_t (*swap)(const hsa::Queue*, std::uint64_t expected, std::uint64_t);
  std::uint64_t (*add)(const hsa::Queue*, std::uint64_t);
  std::array<SignalStore, 4> signal_stores;  // release, relaxed, and their silent forms

  // Returns the index as it was.
  template <IndexCall kCall>
  std::uint64_t pass_on(const hsa::Queue* queue, std::uint64_t operand,
                        std::uint64_t expected) const {
    if constexpr (kCall == IndexCall::kAdd) return add(queue, operand);
    if constexpr (kCall == IndexCall::kSwap) return swap(queue, expected, operand);
    const std::uint64_t before = load(queue);
    if constexpr (kCall == IndexCall::kStore) store(queue, operand);
    return before;
  }

  void ring(const hsa::Queue& queue, std::uint64_t index) const {
    signal_stores[0](queue.doorbell, static_cast<std::int64_t>(index));
  }
};

template <IndexCall kCall>
constexpr std::uint64_t index_after(std::uint64_t before, std::uint64_t operand,
                                    std::uint64_t expected) {
  if constexpr (kCall == IndexCall::kLoad) return before;
  if constexpr (kCall == IndexCall::kAdd) return before + operand;
  return kCall == IndexCall::kStore || before == expected ? operand : before;
}

inline std::atomic<const Layer*> top_layer{nullptr};
// How often another tool has covered or removed our hooks. Packets may have passed unseen then.
inline std::atomic<std::uint32_t> disturbances{0};
// How often it has removed them.
inline std::atomic<std::uint32_t> removals{0};

inline const Layer& top() noexcept { return *top_layer.load(std::memory_order_acquire); }

}  // namespace wavespan::in_place
