#pragma once

#include <cstdint>

namespace wavespan {

// Where kernel times come from.
enum class KernelSource : std::uint8_t {
  kQueues,  // the program's HSA queues, traced in place
  kHip,     // HIP's activity records; no queue is touched
};

// Decided in hsa_init, from WAVESPAN_SOURCE, before later services patch the runtime. An attach
// cannot change it, as each source has hooks of its own.
KernelSource kernel_source() noexcept;

constexpr const char* name_of(KernelSource source) {
  return source == KernelSource::kHip ? "hip" : "queues";
}

}  // namespace wavespan
