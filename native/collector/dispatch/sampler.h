// The PC sampler's two places on the dispatch path. They work whether or not kernels are recorded.
#pragma once

#include <atomic>
#include <cstddef>

#include "gpu/agents.h"
#include "hsa/abi.h"
#include "wavespan_schema.h"

namespace wavespan {

class DispatchSampler {
 public:
  // Asked for every dispatch while `pc_sample` is enabled.
  [[nodiscard]] virtual bool configured_on(const Agent& agent) const noexcept = 0;

  // In the write interceptor, so it must not block: the marker goes directly before the dispatch.
  // `dispatch` lacks only its times. `selected` is the kernel filter's verdict.
  virtual hsa::MarkerPacket marker_for(const Agent& agent, const schema::Dispatch& dispatch,
                                       bool selected) noexcept = 0;

  // In the completion hook, never on two threads at once: dispatches of this session that had a
  // marker. Times are 0 where the GPU gave none.
  virtual void finished(const Agent& agent, const schema::Dispatch* dispatches,
                        std::size_t count) noexcept = 0;

 protected:
  ~DispatchSampler() = default;
};

// Set once, to an object that is never destroyed.
inline std::atomic<DispatchSampler*> dispatch_sampler{nullptr};

}  // namespace wavespan
