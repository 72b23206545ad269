#include "dispatch/interceptor.h"

#include <algorithm>
#include <cstring>

#include "capture/capture.h"
#include "dispatch/completion.h"
#include "dispatch/sampler.h"
#include "dispatch/traced_queue.h"
#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "support/guarded.h"

namespace wavespan {
namespace {

using hsa::Packet;

constexpr std::size_t kMostPacketsPerDispatch = 3;  // a marker, the dispatch, a barrier

capture::LossCounter unknown_packets{"unknown_packet"};
capture::LossCounter unnamed_dispatches{"dispatch_of_unknown_kernel"};
capture::LossCounter untimed_dispatches{"dispatch_not_timed"};

alignas(64) std::atomic<std::uint64_t> last_dispatch_id{0};

std::uint8_t type_in_ring(const Packet& slot) {
  return __atomic_load_n(&slot.header, __ATOMIC_ACQUIRE) & 0xFF;
}

// The packets of one call. They lie in the proxy ring, where they may wrap around its end, or else
// in a buffer of the runtime or of another tool, which may have added packets of its own.
class Batch {
 public:
  Batch(const hsa::Queue& proxy, const Packet* packets, std::uint64_t count,
        std::uint64_t first_index)
      : proxy_(proxy),
        packets_(packets),
        count_(count),
        next_index_(first_index),
        in_ring_(packets >= proxy.ring && packets < proxy.ring + proxy.size),
        before_wrap_(in_ring_ ? std::min<std::uint64_t>(count, proxy.ring + proxy.size - packets)
                              : count) {}

  [[nodiscard]] std::uint64_t size() const { return count_; }
  [[nodiscard]] bool wraps() const { return before_wrap_ < count_; }
  const Packet& operator[](std::uint64_t i) const {
    return i < before_wrap_ ? packets_[i] : proxy_.ring[i - before_wrap_];
  }

  // The index at which the application wrote the i-th packet. Ask for each dispatch, in order.
  std::uint64_t index_of_dispatch(std::uint64_t i) {
    if (in_ring_) return next_index_ + i;
    for (std::uint64_t skipped = 0; skipped < count_; ++skipped, ++next_index_) {
      const Packet& original = proxy_.ring[next_index_ & (proxy_.size - 1)];
      if (type_in_ring(original) == hsa::kInvalidPacket || original.is_dispatch()) break;
    }
    return next_index_++;
  }

  // A second write can overtake a first that found the hardware ring full, so for a batch that
  // wraps this is the last resort.
  void write_unchanged(hsa::PacketWriter write) const {
    write(packets_, before_wrap_);
    if (wraps()) write(proxy_.ring, count_ - before_wrap_);
  }

 private:
  const hsa::Queue& proxy_;
  const Packet* packets_;
  std::uint64_t count_;
  std::uint64_t next_index_;
  bool in_ring_;
  std::uint64_t before_wrap_;
};

bool is_known(const Packet& packet) {
  if (packet.type() != hsa::kVendorPacket) return packet.type() <= hsa::kBarrierOrPacket;
  return packet.format == hsa::kMarkerFormat ||
         (packet.format >= hsa::kPm4Format && packet.format <= hsa::kExtendedDispatchFormat);
}

void let_pass(const Packet& packet) {
  if (packet.completion != hsa::Signal{}) forwarding::forget_times(packet.completion);
}

[[gnu::noinline]] kernels::Kernel learn_kernel(TracedQueue& queue, std::uint64_t address) {
  kernels::Kernel kernel;
  guarded([&] {
    if (const std::uint32_t epoch = kernels::epoch(); queue.epoch != epoch) {
      queue.kernels_by_address.clear();
      queue.id = agents::queue_id(queue.agent, queue.proxy.id);
      queue.epoch = epoch;
    }
    kernel = kernels::at_address(address);
    queue.kernels_by_address[address] = kernel;
  });
  return kernel;
}

kernels::Kernel kernel_of(TracedQueue& queue, const Packet& packet) {
  const auto known = queue.kernels_by_address.find(packet.kernel_object);
  if (known != queue.kernels_by_address.end() && queue.epoch == kernels::epoch()) {
    return known->second;
  }
  return learn_kernel(queue, packet.kernel_object);
}

// All but the id, which publishes the row.
void fill_row(schema::Dispatch& row, const TracedQueue& queue, const Packet& packet,
              const Launch& launch, kernels::Kernel kernel) {
  launch.copy_to(row);
  row.start = launch.time;
  row.collective = launch.collective;
  row.kernel = kernel.id;
  row.queue = queue.id;
  row.lds = packet.lds_bytes;
  row.scratch = packet.scratch_bytes;
  row.workgroup_x = packet.workgroup[0];
  row.workgroup_y = packet.workgroup[1];
  row.workgroup_z = packet.workgroup[2];
  if (packet.type() == hsa::kDispatchPacket) {
    row.grid_x = packet.grid[0];
    row.grid_y = packet.grid[1];
    row.grid_z = packet.grid[2];
  } else {
    const Packet::Clusters& clusters = packet.clusters;
    row.grid_x = clusters.count_x * clusters.workgroups[0] * packet.workgroup[0];
    row.grid_y = std::uint32_t{clusters.count_y} * clusters.workgroups[1] * packet.workgroup[1];
    row.grid_z = std::uint32_t{clusters.count_z} * clusters.workgroups[2] * packet.workgroup[2];
  }
  if (kernel.id == 0 && kernel.selected) unnamed_dispatches.add();
}

// Gives the times to the application's signal, and completes the flight's as the GPU would have.
void on_relayed_completion(hsa::Signal relay, hsa::Signal application, void* flight_signal) {
  const hsa::Interval ticks = hsa::ticks_of(relay);
  const hsa::Signal own{reinterpret_cast<std::uint64_t>(flight_signal)};
  hsa::set_ticks(application, ticks);
  hsa::set_ticks(own, ticks);
  hsa::set_value(own, 0);
}

// Decides how the application's signal is passed on, and returns the signal for the dispatch, or
// null if there is no way. A barrier packet needs no host thread, but holds up every later kernel
// until this one ends: so it is for queues whose kernels wait for each other anyway.
hsa::Signal arrange_forwarding(const TracedQueue& queue, Flight& flight, hsa::Signal application) {
  const auto by_barrier = [&] {
    flight.application_times = forwarding::redirect_dispatch_times(application, flight.signal);
    return flight.application_times != nullptr;
  };
  if (queue.in_order_streak == kStreakOfAnOrderedQueue && by_barrier()) return flight.signal;
  const forwarding::Relay relay(application, on_relayed_completion,
                                reinterpret_cast<void*>(flight.signal));
  flight.relayed = relay.signal() != hsa::Signal{};
  if (flight.relayed) return relay.signal();
  static std::atomic<std::uint32_t> noted_in{0};
  if (!flight.in_order && noted_in.exchange(flight.generation) != flight.generation) {
    capture::note(
        "Thousands of overlapping kernels with signals were in flight at once, and some of them "
        "had to run one after another.");
  }
  return by_barrier() ? flight.signal : hsa::Signal{};
}

DispatchSampler* sampler_of(const Agent& agent) {
  if (!session::enabled(category::kPcSample)) return nullptr;
  DispatchSampler* sampler = dispatch_sampler.load(std::memory_order_acquire);
  return sampler != nullptr && sampler->configured_on(agent) ? sampler : nullptr;
}

// Appends what replaces the dispatch, and returns the new end. Null if it is to pass unchanged.
Packet* trace_dispatch(TracedQueue& queue, const Packet& packet, std::uint64_t index, Packet* out) {
  const bool in_order = (packet.header & hsa::kBarrierBit) != 0;
  queue.in_order_streak =
      in_order ? std::min(queue.in_order_streak + 1, kStreakOfAnOrderedQueue) : 0;
  if (queue.closed || index < queue.written_off_below) return nullptr;
  const Launch launch = queue.notes.take(index);
  const kernels::Kernel kernel = kernel_of(queue, packet);
  const bool recorded = kernel.selected && session::enabled(category::kKernel);
  DispatchSampler* sampler = sampler_of(queue.agent);
  if (!recorded && sampler == nullptr) return nullptr;

  const auto [flight, row] = queue.flights.reserve();
  hsa::Signal signal{};
  if (flight != nullptr) {
    *flight = {flight->signal, nullptr, 0,        capture::generation(),
               in_order,       false,   recorded, sampler != nullptr};
    signal = packet.completion == hsa::Signal{}
                 ? flight->signal
                 : arrange_forwarding(queue, *flight, packet.completion);
  }
  if (signal == hsa::Signal{}) {
    untimed_dispatches.add();
    return nullptr;
  }
  flight->id = new_dispatch_id();
  fill_row(*row, queue, packet, launch, kernel);
  if (recorded) capture::publish(*row, flight->id);
  if (sampler != nullptr) {
    schema::Dispatch dispatch = *row;
    dispatch.id = flight->id;
    const hsa::MarkerPacket marker = sampler->marker_for(queue.agent, dispatch, kernel.selected);
    std::memcpy(static_cast<void*>(out++), &marker, sizeof marker);
  }
  *out = packet;
  out++->completion = signal;
  if (flight->application_times != nullptr) {
    // No fences: the dispatch's own release fence has run by then.
    *out = {};
    out->header = hsa::kBarrierAndPacket | hsa::kBarrierBit;
    out++->completion = packet.completion;
  }
  queue.flights.commit();
  completion::expect_work();
  return out;
}

// Returns how many packets are in `queue.rewritten`.
std::uint64_t rewrite(TracedQueue& queue, Batch& batch, bool tracing) {
  Packet* out = queue.rewritten.data();
  bool locked = false;
  for (std::uint64_t i = 0; i < batch.size(); ++i) {
    const Packet& packet = batch[i];
    Packet* end = nullptr;
    if (tracing && packet.is_dispatch()) {
      const std::uint64_t index = batch.index_of_dispatch(i);
      if (queue.notes.wanted(index)) {
        locked = locked || queue.lock.lock();
        if (locked) end = trace_dispatch(queue, packet, index, out);
      }
    } else if (!is_known(packet) && session::recording(kDispatchCategories)) {
      unknown_packets.add();
    }
    if (end == nullptr) {
      let_pass(packet);
      *out = packet;
      end = out + 1;
    }
    out = end;
  }
  if (locked) queue.lock.unlock();
  return out - queue.rewritten.data();
}

bool make_room(std::vector<Packet>& buffer, std::size_t packets) {
  return packets <= buffer.size() || guarded([&] { buffer.resize(packets); });
}

}  // namespace

void intercept_packets(const Packet* packets, std::uint64_t count, std::uint64_t first_index,
                       void* traced_queue, hsa::PacketWriter write) {
  auto& queue = *static_cast<TracedQueue*>(traced_queue);
  Batch batch(queue.proxy, packets, count, first_index);
  const bool tracing = session::enabled(kDispatchCategories);
  if ((tracing || batch.wraps()) && make_room(queue.rewritten, count * kMostPacketsPerDispatch)) {
    const std::uint64_t rewritten = rewrite(queue, batch, tracing);
    write(queue.rewritten.data(), rewritten);
    return;
  }
  for (std::uint64_t i = 0; i < count; ++i) {
    let_pass(batch[i]);
    if (tracing && batch[i].is_dispatch()) untimed_dispatches.add();
  }
  batch.write_unchanged(write);
}

void write_off_waiting_dispatches(TracedQueue& queue) noexcept {
  if (!session::enabled(category::kKernel) || !queue.lock.lock()) return;
  const hsa::Queue& proxy = queue.proxy;
  const std::uint64_t read_index = hsa::queue_load_read_index_scacquire(&proxy);
  const std::uint64_t end_index =
      std::min(hsa::queue_load_write_index_relaxed(&proxy), read_index + proxy.size);
  // The runtime moves the read index late, so some were passed on: their notes are taken.
  for (std::uint64_t index = std::max(read_index, queue.written_off_below); index < end_index;
       ++index) {
    const Packet& packet = proxy.ring[index & (proxy.size - 1)];
    if (type_in_ring(packet) == hsa::kInvalidPacket || !packet.is_dispatch() ||
        !queue.notes.wanted(index)) {
      continue;
    }
    const kernels::Kernel kernel = kernel_of(queue, packet);
    if (!kernel.selected) continue;
    schema::Unfinished row;
    fill_row(row, queue, packet, queue.notes.take(index), kernel);
    row.id = new_dispatch_id();
    capture::write(row);
  }
  queue.written_off_below = end_index;
  queue.lock.unlock();
}

std::uint64_t new_dispatch_id() noexcept {
  return last_dispatch_id.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace wavespan
