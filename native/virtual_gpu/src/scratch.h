// The command processor's half of scratch growth. A queue whose next kernel needs more private
// memory than it has stops, and asks the runtime through its `queue_inactive_signal`.
#pragma once
#include <hsa/amd_hsa_queue.h>

#include <cstdint>

namespace vgpu {

class QueueScratch {
 public:
  // Whether the queue may go on. Scratch that was lent for one kernel is given back first.
  bool settled(const amd_queue_t& queue, unsigned gpu, bool idle);
  // Whether a kernel that needs so many bytes for each work-item can start now.
  bool admit(const amd_queue_t& queue, uint32_t bytes, bool idle);

 private:
  enum Request : int64_t { kNone = 0, kMore = 1, kTakeBack = 512 };
  void ask(const amd_queue_t& queue, Request request);

  Request waiting_for_ = kNone;
  uint64_t asked_ns_ = 0;
  bool lent_ = false, used_ = false;
};

}  // namespace vgpu
