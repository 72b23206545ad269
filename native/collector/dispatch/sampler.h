// The PC sampler's two places on the dispatch path. They work whether or not kernels are recorded.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "gpu/agents.h"
#include "hsa/abi.h"
#include "wavespan_schema.h"

namespace wavespan {

struct SampledDispatch {
  std::uint64_t dispatch;
  std::int64_t launch;
  std::uint32_t kernel;
  std::uint32_t queue;
  std::uint32_t generation;  // of its capture
  bool selected;             // by the kernel filter, and launched while recording
};

class DispatchSampler {
 public:
  // Asked for every dispatch while `pc_sample` is enabled.
  [[nodiscard]] virtual bool configured_on(const Agent& agent) const noexcept = 0;

  // On a launch's path, so it must not block: the dispatch has this index in that hardware queue.
  virtual void placed(const Agent& agent, const SampledDispatch& dispatch,
                      hsa::Queue& hardware_queue, std::uint64_t index) noexcept = 0;

  // In the sweep, never on two threads at once: dispatches of this session that were
  // placed. Times are 0 where the GPU gave none.
  virtual void finished(const Agent& agent, const schema::Dispatch* dispatches,
                        std::size_t count) noexcept = 0;

 protected:
  ~DispatchSampler() = default;
};

// Set once, to an object that is never destroyed.
inline std::atomic<DispatchSampler*> dispatch_sampler{nullptr};

}  // namespace wavespan
