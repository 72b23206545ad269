#pragma once

#include <cstdint>

namespace wavespan {

// Where kernel times come from.
enum class KernelSource : std::uint8_t {
  kQueues,  // every HSA queue is intercepted
  kHip,     // HIP's activity records; no queue is touched
};

// Decided in hsa_init, from WAVESPAN_SOURCE and the runtime, before later services patch it. An
// attach cannot change it, as a queue is intercepted from its creation or never.
KernelSource kernel_source() noexcept;

constexpr const char* name_of(KernelSource source) {
  return source == KernelSource::kHip ? "hip" : "queues";
}

}  // namespace wavespan
