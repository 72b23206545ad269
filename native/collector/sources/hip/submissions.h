// Watches what each thread hands to the GPU, and changes none of it.
#pragma once

#include <cstdint>

#include "sources/hip/engine_copies.h"

namespace wavespan::hip_submissions {

// Told on the submitting thread.
class Listener {
 public:
  // Ring slots. Returns whether to hear what they hold.
  virtual bool reserved(std::uint32_t packets) noexcept = 0;
  // Just before the doorbell rings. Any packet that is no kernel counts as a barrier.
  virtual void submitted(std::uint32_t kernels, std::uint32_t barriers) noexcept = 0;
  virtual void handed_to_engine(const hip_engine_copies::Piece& piece) noexcept = 0;

 protected:
  ~Listener() = default;
};

// The listener must last.
void patch_runtime(Listener& listener);
// For slots whose doorbell this thread rang unseen: their queue may soon be gone.
void forget_reservation() noexcept;

}  // namespace wavespan::hip_submissions
