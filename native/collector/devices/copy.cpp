// Asynchronous copies. Each gets a relay's signal, from which its times are read before the
// application's signal is completed.
#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "context/launch_context.h"
#include "devices/abi.h"
#include "gpu/agents.h"
#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "signals/copy_times.h"
#include "signals/loans.h"
#include "signals/relays.h"
#include "state/request.h"
#include "state/service.h"
#include "state/switches.h"
#include "support/poll.h"

namespace wavespan {
namespace {

// Missing timestamps convert to a time long before the launch; true ones are microseconds off.
constexpr std::int64_t kClockErrorNs = kNsPerSecond;

LossCounter too_many{"too_many_copies_in_flight"};
LossCounter untraced_batches{"copy_batch_not_traced"};
LossCounter unfinished{"copy_unfinished"};
LossCounter missing_times{"copy_without_timestamps"};
LossCounter reversed_times{"reversed_copy_timestamps"};
LossCounter times_not_passed_on{"copy_times_not_passed_on"};

hsa::Hook<hsa::memory_async_copy> next_copy;
hsa::Hook<hsa::memory_async_copy_on_engine> next_copy_on_engine;
hsa::Hook<hsa::memory_async_copy_rect> next_copy_rect;
hsa::Hook<hsa::memory_async_batch_copy> next_batch_copy;
hsa::Hook<hsa::profiling_async_copy_enable> next_enable_timing;

struct CopyInFlight {
  schema::Copy row;
  // Of the capture that awaits it. Whoever sets this to 0 records the copy or counts its loss.
  std::atomic<std::uint32_t> generation{0};
};

// The lowest free slot is taken, so few are ever touched.
class CopiesInFlight {
 public:
  CopyInFlight* take() {
    for (std::size_t word = 0; word < taken_.size(); ++word) {
      for (std::uint64_t bits = taken_[word]; ~bits != 0;) {
        const unsigned bit = __builtin_ctzll(~bits);
        if (taken_[word].compare_exchange_weak(bits, bits | std::uint64_t{1} << bit)) {
          return &slots_[(word * kWordBits) + bit];
        }
      }
    }
    return nullptr;
  }

  void give_back(const CopyInFlight& copy) {
    const std::size_t index = &copy - slots_.data();
    taken_[index / kWordBits] &= ~(std::uint64_t{1} << index % kWordBits);
  }

  [[nodiscard]] bool empty() const {
    return std::all_of(taken_.begin(), taken_.end(), [](const auto& bits) { return bits == 0; });
  }

  // They still complete, but no capture awaits them any more. Returns how many were awaited.
  std::uint64_t write_off() {
    return std::count_if(slots_.begin(), slots_.end(), [](CopyInFlight& copy) {
      return copy.generation != 0 && copy.generation.exchange(0) != 0;
    });
  }

  void clear() { std::fill(taken_.begin(), taken_.end(), 0); }

 private:
  static constexpr std::size_t kWordBits = 64;
  static constexpr std::size_t kSlots = 2048;  // as many as there are relays

  std::array<std::atomic<std::uint64_t>, kSlots / kWordBits> taken_{};
  std::array<CopyInFlight, kSlots> slots_{};
} in_flight;

std::atomic<std::uint64_t> last_id{0};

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

void record(schema::Copy& row, hsa::Interval ns) {
  row.start = static_cast<std::int64_t>(ns.start);
  row.end = static_cast<std::int64_t>(ns.end);
  if (std::min(row.start, row.end) < std::max<std::int64_t>(row.launch - kClockErrorNs, 1)) {
    missing_times.add();
    return;
  }
  if (row.end < row.start) {
    std::swap(row.start, row.end);
    reversed_times.add();
  }
  capture::write(row);
}

void on_completion(hsa::Signal own, hsa::Signal application, void* data) {
  auto& copy = *static_cast<CopyInFlight*>(data);
  hsa::Interval ns{};
  if (hsa::usable() && hsa::profiling_get_async_copy_time(own, &ns) == hsa::kSuccess) {
    if (!copy_times::keep(application, ns)) times_not_passed_on.add();
    // A copy that ran as a kernel also answers hsa_amd_profiling_get_dispatch_time.
    if (const hsa::Interval ticks = hsa::ticks_of(own);
        ticks.end != 0 && loans::settle(application)) {
      hsa::set_ticks(application, ticks);
    }
  }
  const std::uint32_t generation = copy.generation.exchange(0);
  if (generation != 0 && generation == capture::generation()) record(copy.row, ns);
  in_flight.give_back(copy);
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
  if (!context::wanted(category::kCopy)) {
    loans::give_up(application);  // a copy that runs as a kernel overwrites a dispatch's times
    return submit(application);
  }
  if (CopyInFlight* copy = in_flight.take()) {
    const std::uint32_t earlier_operations = context::current.call.operations;
    copy->row = {};
    copy->row.id = last_id.fetch_add(1, std::memory_order_relaxed) + 1;
    copy->row.bytes = bytes;
    set_ends(copy->row, find_ends());
    context::launch().copy_to(copy->row);

    Relay relay(Relay::Work::kCopy, application, on_completion, copy);
    const bool relayed = relay.signal() != hsa::Signal{};
    hsa::Status status = hsa::kSuccess;
    if (relayed) {
      copy->generation = capture::generation();
      status = submit(relay.signal());
      if (status == hsa::kSuccess) return status;
      relay.cancel();
    }
    context::current.call.operations = earlier_operations;  // or its arrow would end nowhere
    copy->generation = 0;
    in_flight.give_back(*copy);
    if (relayed) return status;
  }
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
    in_flight.clear();  // an earlier round's relays will never finish
    timing.for_application = timing.for_collector = false;
    next_enable_timing.install(enable_timing_for_application);
    next_copy.install(copy_linear<next_copy>);
    next_copy_on_engine.install(copy_linear<next_copy_on_engine>);
    next_copy_rect.install(copy_rect);
    next_batch_copy.install(copy_batch);
  }

  void gpu_started(const Settings& /*settings*/) override {
    if (state::enabled(category::kCopy)) enable_timing_for_collector(true);
  }

  void gpu_stopping() override {
    if (!state::enabled(category::kCopy)) return;
    poll_until([] { return in_flight.empty(); }, kDrainNs);
    unfinished.add(in_flight.write_off());
    enable_timing_for_collector(false);
  }
};

}  // namespace

Service& copy_service() {
  static CopyService service;
  return service;
}

}  // namespace wavespan
