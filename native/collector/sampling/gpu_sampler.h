// Samples one GPU: from the runtime's buffers to rows in the capture.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "dispatch/sampler.h"
#include "gpu/agents.h"
#include "sampling/abi.h"
#include "sampling/code_map.h"
#include "sampling/correlator.h"
#include "sampling/mark_inbox.h"
#include "sampling/plan.h"

namespace wavespan::sampling {

// A launch may call it at any later time, so it is never destroyed, but started again.
class GpuSampler {
 public:
  // Throws std::invalid_argument, with a message for the user.
  void start(const Agent& gpu, const Plan& plan);
  // These two wait for the GPU without a bound, and must not run at once.
  // Returns how much of the GPU's buffer the samples since the last flush would fill.
  double flush();
  void stop();
  [[nodiscard]] bool running() const noexcept { return running_.load(std::memory_order_acquire); }

  void placed(const SampledDispatch& dispatch, hsa::Queue& queue, std::uint64_t index);
  void finished(const schema::Dispatch* dispatches, std::size_t count);
  CodeMap& code() noexcept { return code_; }

 private:
  static void on_samples(void* self, std::size_t bytes, std::size_t lost, pcs::CopySamples copy,
                         void* source);
  void take_samples(std::size_t count, pcs::CopySamples copy, void* source);
  // Under `mutex_`.
  void collect_marks();
  void write_settled();

  std::atomic<bool> running_{false};
  bool has_run_ = false;
  const Agent* gpu_ = nullptr;
  Plan plan_;
  pcs::Session session_{};
  std::size_t capacity_ = 0;  // samples, in the half of its buffer that the GPU is filling
  MarkInbox inbox_;
  CodeMap code_;

  std::mutex delivery_mutex_;  // guards these two, and is taken before `mutex_`
  std::vector<pcs::Sample> raw_;
  std::vector<Sighting> decoded_;

  std::mutex mutex_;  // guards what follows
  Correlator correlator_;
  std::vector<Sighting> settled_;
  std::size_t since_flush_ = 0;
  bool gave_samples_ = false;
  bool ran_kernels_ = false;
};

}  // namespace wavespan::sampling
