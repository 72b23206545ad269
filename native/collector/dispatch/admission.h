// What happens to each packet just before the GPU gets it, whichever source saw it.
#pragma once

#include <cstdint>

#include "dispatch/sampler.h"
#include "dispatch/traced_queue.h"
#include "hsa/abi.h"

namespace wavespan {

struct Admission {
  hsa::Signal completion;  // that the packet is to have
  // If `dispatch` is not 0, the sampler must learn the packet's slot before the GPU sees it.
  SampledDispatch sampled;
};

// These need the queue's lock. `index` is where the application wrote the packet.
void admit(TracedQueue& queue, const hsa::Packet& packet, std::uint64_t index,
           Admission& admission) noexcept;
// Records the dispatches that are written in these slots as unfinished.
void record_waiting_as_unfinished(TracedQueue& queue, std::uint64_t first_index,
                                  std::uint64_t end_index) noexcept;

}  // namespace wavespan
