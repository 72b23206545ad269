// Asynchronous copies: what each moves between whom. copies_in_flight.h has how they are timed.
#include <atomic>
#include <mutex>

#include "context/launch_context.h"
#include "devices/abi.h"
#include "devices/copies_in_flight.h"
#include "gpu/agents.h"
#include "hsa/functions.h"
#include "signals/copy_times.h"
#include "signals/loans.h"
#include "state/request.h"
#include "state/service.h"
#include "state/switches.h"

namespace wavespan {
namespace {

LossCounter too_many{loss::kTooManyCopiesInFlight};
LossCounter untraced_batches{loss::kCopyBatchNotTraced};

hsa::Hook<hsa::memory_async_copy> next_copy;
hsa::Hook<hsa::memory_async_copy_on_engine> next_copy_on_engine;
hsa::Hook<hsa::memory_async_copy_rect> next_copy_rect;
hsa::Hook<hsa::memory_async_batch_copy> next_batch_copy;
hsa::Hook<hsa::profiling_async_copy_enable> next_enable_timing;

alignas(64) std::atomic<std::uint64_t> last_id{0};

// The runtime has one switch for timing copies. It is on while either side wants it.
struct CopyTiming {
  std::mutex mutex;
  bool for_application = false;
  bool for_collector = false;
} timing;

hsa::Status enable_timing_for_application(bool enable) {
  if (!hsa::usable()) return next_enable_timing(enable);
  const std::lock_guard lock(timing.mutex);
  timing.for_application = enable;
  return next_enable_timing(enable || timing.for_collector);
}

void enable_timing_for_collector(bool enable) {
  const std::lock_guard lock(timing.mutex);
  timing.for_collector = enable;
  hsa::profiling_async_copy_enable(enable || timing.for_application);
}

struct Ends {
  const Agent* source;
  const Agent* destination;
};

const Agent* first_cpu() {
  for (const Agent& agent : agents::all()) {
    if (agent.row.device == schema::Device::kCpu) return &agent;
  }
  return nullptr;
}

const Agent* owner_of(const void* memory, hsa::Agent if_unknown) {
  hsa::PointerInfo info;
  const bool known = hsa::pointer_info(memory, &info, nullptr, nullptr, nullptr) == hsa::kSuccess &&
                     info.type != 0;
  const Agent* owner = known ? agents::find(info.owner) : nullptr;
  return owner != nullptr ? owner : agents::find(if_unknown);
}

// To have a kernel do the copy, callers name the GPU for both ends wherever the memory lies.
Ends ends_of(const void* from, hsa::Agent source, const void* to, hsa::Agent destination) {
  if (source != destination) return {agents::find(source), agents::find(destination)};
  return {owner_of(from, source), owner_of(to, destination)};
}

void set_ends(schema::Copy& row, const Ends& ends) {
  using schema::Direction;
  if (ends.source == nullptr || ends.destination == nullptr) return;
  const bool from_gpu = ends.source->is_gpu();
  const bool to_gpu = ends.destination->is_gpu();
  row.source = ends.source->row.id;
  row.destination = ends.destination->row.id;
  row.agent = to_gpu && !from_gpu ? row.destination : row.source;
  if (from_gpu) {
    row.direction = to_gpu ? Direction::kDeviceToDevice : Direction::kDeviceToHost;
  } else {
    row.direction = to_gpu ? Direction::kHostToDevice : Direction::kHostToHost;
  }
}

// `submit` takes the signal that the copy is to complete.
template <class FindEnds, class Submit>
hsa::Status trace_copy(std::uint64_t bytes, hsa::Signal application, FindEnds find_ends,
                       Submit submit) {
  // An empty copy succeeds and never signals, and one without a signal is refused.
  if (!hsa::usable() || bytes == 0 || application == hsa::Signal{}) return submit(application);
  copy_times::forget(application);
  if (const bool wanted = context::wanted(category::kCopy); !wanted || state::exiting()) {
    loans::give_up(application);  // a copy that runs as a kernel overwrites a dispatch's times
    const hsa::Status status = submit(application);
    if (wanted && status == hsa::kSuccess) state::launched_during_exit.add();
    return status;
  }
  const std::uint32_t earlier_operations = context::current.call.operations;
  schema::Copy row;
  row.id = last_id.fetch_add(1, std::memory_order_relaxed) + 1;
  row.bytes = bytes;
  set_ends(row, find_ends());
  context::launch().copy_to(row);
  if (copies::InFlight copy(row, application); copy.signal() != hsa::Signal{}) {
    const hsa::Status status = submit(copy.signal());
    status == hsa::kSuccess ? copy.submitted() : copy.cancel();
    if (status != hsa::kSuccess) context::current.call.operations = earlier_operations;
    return status;
  }
  context::current.call.operations = earlier_operations;  // or its arrow would end nowhere
  loans::give_up(application);
  const hsa::Status status = submit(application);
  if (status == hsa::kSuccess) too_many.add();
  return status;
}

template <auto& kNext, class... Engine>
hsa::Status copy_linear(void* to, hsa::Agent destination, const void* from, hsa::Agent source,
                        std::size_t bytes, std::uint32_t count, const hsa::Signal* after,
                        hsa::Signal application, Engine... engine) {
  return trace_copy(
      bytes, application, [&] { return ends_of(from, source, to, destination); },
      [&](hsa::Signal completion) {
        return kNext(to, destination, from, source, bytes, count, after, completion, engine...);
      });
}

hsa::Status copy_rect(const hsa::PitchedPointer* to, const hsa::Dimensions* to_corner,
                      const hsa::PitchedPointer* from, const hsa::Dimensions* from_corner,
                      const hsa::Dimensions* range, hsa::Agent gpu, hsa::CopyDirection direction,
                      std::uint32_t count, const hsa::Signal* after, hsa::Signal application) {
  const bool valid = to != nullptr && from != nullptr && range != nullptr;
  return trace_copy(
      valid ? std::uint64_t{range->x} * range->y * range->z : 0, application,
      [&] {
        using hsa::CopyDirection;
        return Ends{
            direction == CopyDirection::kHostToDevice ? first_cpu() : owner_of(from->base, gpu),
            direction == CopyDirection::kDeviceToHost ? first_cpu() : owner_of(to->base, gpu)};
      },
      [&](hsa::Signal completion) {
        return next_copy_rect(to, to_corner, from, from_corner, range, gpu, direction, count, after,
                              completion);
      });
}

template <class... Arguments>
hsa::Status copy_batch(Arguments... arguments) {
  const hsa::Status status = next_batch_copy(arguments...);
  if (status == hsa::kSuccess && context::wanted(category::kCopy)) untraced_batches.add();
  return status;
}

class CopyService final : public Service {
  void patch_runtime() override {
    if (!state::may_need(category::kCopy | category::kKernel | category::kPcSample)) return;
    // The runtime does not tell whether the program has turned it on.
    timing.for_application = hsa::found_running();
    timing.for_collector = false;
    next_enable_timing.install(enable_timing_for_application);
    next_copy.install(copy_linear<next_copy>);
    next_copy_on_engine.install(copy_linear<next_copy_on_engine>);
    next_copy_rect.install(copy_rect);
    next_batch_copy.install(copy_batch);
  }

  void gpu_started(const Settings& /*settings*/) override {
    if (!state::enabled(category::kCopy)) return;
    enable_timing_for_collector(true);
    copies::begin_session();
  }

  void gpu_stopping() override {
    if (!state::enabled(category::kCopy)) return;
    copies::end_session();
    enable_timing_for_collector(false);
  }

  void runtime_unloading() override { copies::forget_all(); }
  void after_fork_in_child() override { copies::after_fork_in_child(); }
};

}  // namespace

Service& copy_service() {
  static CopyService service;
  return service;
}

}  // namespace wavespan
