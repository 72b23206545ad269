#include "scratch.h"

#include <hsa/amd_hsa_signal.h>

#include "driver.h"
#include "engine.h"

namespace vgpu {
namespace {

amd_signal_t& inactive_signal(const amd_queue_t& queue) {
  return *reinterpret_cast<amd_signal_t*>(queue.queue_inactive_signal.handle);
}

// The third word of a buffer descriptor is its size, here that of one chiplet's share.
uint64_t size_of(const amd_queue_t& queue) {
  return uint64_t(queue.scratch_resource_descriptor[2]) * config().model->xccs;
}

}  // namespace

bool QueueScratch::settled(const amd_queue_t& queue, unsigned gpu, bool idle) {
  if (waiting_for_ != kNone) {
    if (__atomic_load_n(&inactive_signal(queue).value, __ATOMIC_ACQUIRE) != 0) return false;
    lent_ = waiting_for_ == kMore && queue.queue_properties & AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE;
    used_ = false;
    waiting_for_ = kNone;
    truth::scratch(gpu, queue.hsa_queue.id, size_of(queue), asked_ns_);
  }
  if (!lent_ || !used_) return true;
  if (idle) ask(queue, kTakeBack);
  return false;
}

bool QueueScratch::admit(const amd_queue_t& queue, uint32_t bytes, bool idle) {
  if (bytes <= queue.scratch_wave64_lane_byte_size) {
    used_ |= bytes > 0;
    return true;
  }
  if (idle) ask(queue, kMore);
  return false;
}

void QueueScratch::ask(const amd_queue_t& queue, Request request) {
  waiting_for_ = request;
  asked_ns_ = now_ns();
  amd_signal_t& signal = inactive_signal(queue);
  __atomic_store_n(&signal.value, request, __ATOMIC_RELEASE);
  if (signal.event_mailbox_ptr) events::interrupt(signal.event_id);
}

}  // namespace vgpu
