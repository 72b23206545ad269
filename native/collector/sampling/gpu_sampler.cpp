#include "sampling/gpu_sampler.h"

#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#include "capture/capture.h"
#include "hsa/functions.h"
#include "sampling/buffer_room.h"
#include "sources/kernel_source.h"
#include "state/switches.h"
#include "support/clock.h"
#include "support/guarded.h"

namespace wavespan::sampling {
namespace {

constexpr std::size_t kLatencyUs = 1000;  // which the runtime ignores

LossCounter lost_samples{loss::kPcSampleLost};
LossCounter invalid_samples{loss::kPcSampleInvalid};
LossCounter unmatched_samples{loss::kPcSampleUnmatched};
LossCounter ambiguous_samples{loss::kPcSampleAmbiguous};

// The GPU is still sampled while the session stops, but dispatches are no longer placed.
bool of_unrecorded_dispatch(const schema::PcSample& row) {
  return row.dispatch == 0 && row.code_object != 0 && kernel_source() == KernelSource::kQueues &&
         row.start >= state::stopping_since_ns();
}

}  // namespace

void GpuSampler::start(const Agent& gpu, const Plan& plan) {
  gpu_ = &gpu;
  plan_ = plan;
  code_.clear();
  {
    const std::lock_guard lock(mutex_);
    collect_marks();  // those that came after the last stop
    correlator_ = {};
    gave_samples_ = ran_kernels_ = false;
  }
  const BufferRoom room(gpu);
  capacity_ = room.buffer_bytes() / 2 / sizeof(pcs::Sample);
  if (capacity_ == 0) throw std::invalid_argument("it has no memory for the samples. Free some");
  const char* refusal = "the runtime refused. Stop any other profiler on that GPU";
  if (pcs::create(gpu.handle, plan.method, plan.unit, plan.interval, kLatencyUs,
                  room.buffer_bytes(), on_samples, this, &session_) != hsa::kSuccess) {
    throw std::invalid_argument(refusal);
  }
  // The runtime remembers from its last session which half of the buffer is in use, and would wait
  // for ever for samples in the wrong one. Flushing while both are empty sets that right.
  if (has_run_) pcs::flush(session_);
  if (pcs::start(session_) != hsa::kSuccess) {
    pcs::destroy(session_);
    throw std::invalid_argument(refusal);
  }
  has_run_ = true;
  running_ = true;
}

double GpuSampler::flush() {
  std::unique_lock lock(mutex_);
  correlator_.begin_flush();
  lock.unlock();
  // Each flush swaps the halves, while the runtime's thread goes on waiting for one of them to
  // fill up. The second flush puts that one back in use.
  pcs::flush(session_);
  pcs::flush(session_);
  lock.lock();
  collect_marks();
  correlator_.settle_waiting(boot_ns(), settled_);
  write_settled();
  correlator_.end_flush();
  return static_cast<double>(std::exchange(since_flush_, 0)) / capacity_;
}

void GpuSampler::stop() {
  running_ = false;
  pcs::stop(session_);
  pcs::flush(session_);
  pcs::destroy(session_);
  const std::lock_guard lock(mutex_);
  correlator_.settle_waiting(boot_ns() + Correlator::kPatienceNs, settled_);
  write_settled();
  correlator_ = {};
  if (ran_kernels_ && !gave_samples_) {
    capture::note("GPU " + std::to_string(gpu_->row.index) +
                  " ran kernels but gave 0 PC samples (" + plan_.text() +
                  "). Try a shorter interval or a longer run.");
  }
}

void GpuSampler::placed(const SampledDispatch& dispatch, hsa::Queue& queue, std::uint64_t index) {
  std::uint64_t doorbell_address = 0;
  if (hsa::queue_get_info(&queue, hsa::QueueInfo::kDoorbellAddress, &doorbell_address) !=
      hsa::kSuccess) {
    return;
  }
  const Slot slot{static_cast<std::uint32_t>(doorbell_address / 8 % MarkInbox::kDoorbells),
                  static_cast<std::uint32_t>(index & (queue.size - 1))};
  inbox_.post({slot, dispatch.dispatch, dispatch.launch, dispatch.kernel, dispatch.queue,
               dispatch.selected});
}

void GpuSampler::finished(const schema::Dispatch* dispatches, std::size_t count) {
  const std::lock_guard lock(mutex_);
  collect_marks();
  for (const schema::Dispatch* each = dispatches; each != dispatches + count; ++each) {
    correlator_.finish(each->id, each->start, each->end != 0 ? each->end : boot_ns());
  }
}

// On the runtime's thread, or inside a flush.
void GpuSampler::on_samples(void* self, std::size_t bytes, std::size_t lost, pcs::CopySamples copy,
                            void* source) {
  if (lost > 0) {
    lost_samples.add(lost);
    static capture::OncePerCapture once;
    if (once.first()) {
      capture::note(
          "A GPU's buffer of PC samples overflowed. `pc_sample_lost` is the runtime's figure, and "
          "a lower bound. Choose a longer interval.");
    }
  }
  const std::size_t count = bytes / sizeof(pcs::Sample);
  guarded([&] { static_cast<GpuSampler*>(self)->take_samples(count, copy, source); }, lost_samples,
          count);
}

void GpuSampler::take_samples(std::size_t count, pcs::CopySamples copy, void* source) {
  const std::lock_guard delivering(delivery_mutex_);
  raw_.resize(count);
  if (count > 0 && copy(source, count * sizeof(pcs::Sample), raw_.data()) != hsa::kSuccess) {
    throw std::runtime_error("the runtime did not hand over its PC samples");
  }
  decoded_.clear();
  for (const pcs::Sample& raw : raw_) {
    if (const auto row = decode(raw, plan_.family, plan_.method)) {
      decoded_.push_back({*row, {raw.doorbell % MarkInbox::kDoorbells, raw.ring_slot}});
    }
  }
  if (decoded_.size() < count) invalid_samples.add(count - decoded_.size());
  code_.locate(decoded_);

  const std::lock_guard lock(mutex_);
  since_flush_ += count;
  gave_samples_ |= count > 0;
  collect_marks();
  const std::int64_t now = boot_ns();
  for (const Sighting& sample : decoded_) correlator_.add(sample, now, settled_);
  write_settled();
}

void GpuSampler::collect_marks() {
  inbox_.collect([&](const Mark& mark) {
    correlator_.mark(mark);
    ran_kernels_ = true;
  });
}

void GpuSampler::write_settled() {
  for (Sighting& sample : settled_) {
    if (!sample.selected || of_unrecorded_dispatch(sample.row)) continue;
    if (sample.row.dispatch == 0 && kernel_source() == KernelSource::kQueues)
      unmatched_samples.add();
    if (sample.ambiguous) ambiguous_samples.add();
    sample.row.agent = gpu_->row.id;
    capture::write(sample.row);
  }
  settled_.clear();
}

}  // namespace wavespan::sampling
