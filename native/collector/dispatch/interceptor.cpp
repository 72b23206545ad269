#include "dispatch/interceptor.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "capture/capture.h"
#include "dispatch/batch.h"
#include "dispatch/completion.h"
#include "dispatch/sampler.h"
#include "dispatch/traced_queue.h"
#include "hsa/functions.h"
#include "hsa/signal_memory.h"
#include "state/switches.h"
#include "support/guarded.h"

namespace wavespan {
namespace {

using hsa::Packet;

constexpr std::size_t kMostPacketsForOne = 4;  // a marker, the dispatch, a gate, a barrier

LossCounter unknown_packets{"unknown_packet"};
LossCounter unnamed_dispatches{"dispatch_of_unknown_kernel"};
LossCounter untimed_dispatches{"dispatch_not_timed"};

alignas(64) std::atomic<std::uint64_t> last_dispatch_id{0};

bool is_known(const Packet& packet) {
  if (packet.type() != hsa::kVendorPacket) return packet.type() <= hsa::kBarrierOrPacket;
  return packet.format == hsa::kMarkerFormat ||
         (packet.format >= hsa::kPm4Format && packet.format <= hsa::kExtendedDispatchFormat);
}

template <class AnyPacket>
Packet* append(Packet* out, const AnyPacket& packet) {
  std::memcpy(static_cast<void*>(out), &packet, sizeof *out);
  return out + 1;
}

// No fences: a dispatch's own release fence has run by the time a barrier behind it completes.
Packet* append_barrier(Packet* out, hsa::Signal awaited, hsa::Signal completion) {
  hsa::BarrierPacket barrier;
  barrier.awaited[0] = awaited;
  barrier.completion = completion;
  return append(out, barrier);
}

// When the GPU completes a packet that has the barrier bit, the application counts on all earlier
// signals of the queue. So those that the host forwards have to come first.
Packet* await_relays(TracedQueue& queue, Packet* out) {
  if (!queue.has_relays) return out;
  queue.has_relays = false;
  const hsa::Signal gate = forwarding::gate_for(queue.proxy);
  return gate != hsa::Signal{} ? append_barrier(out, gate, gate) : out;
}

[[gnu::cold, gnu::noinline]] kernels::Kernel learn_kernel(TracedQueue& queue,
                                                          std::uint64_t address) {
  kernels::Kernel kernel;
  guarded([&] {
    if (const std::uint32_t epoch = kernels::epoch(); queue.epoch != epoch) {
      queue.kernels.clear();
      queue.id = agents::queue_id(queue.agent, queue.proxy.id);
      queue.epoch = epoch;
    }
    kernel = kernels::at_address(address);
    queue.kernels.add(address, kernel);
  });
  return kernel;
}

inline kernels::Kernel kernel_of(TracedQueue& queue, const Packet& packet) {
  const kernels::Kernel* known = queue.kernels.find(packet.kernel_object);
  return known != nullptr && queue.epoch == kernels::epoch()
             ? *known
             : learn_kernel(queue, packet.kernel_object);
}

// All but the id, which publishes the row.
[[gnu::always_inline]] inline void fill_row(schema::Dispatch& row, const TracedQueue& queue,
                                            const Packet& packet, const Launch& launch,
                                            kernels::Kernel kernel) {
  launch.copy_to(row);
  row.start = launch.time != 0 ? launch.time : boot_ns();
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
[[gnu::noinline]] hsa::Signal arrange_forwarding(TracedQueue& queue, Flight& flight,
                                                 hsa::Signal application) {
  const auto by_barrier = [&] {
    flight.application_times = forwarding::redirect_dispatch_times(application, flight.signal);
    return flight.application_times != nullptr;
  };
  if (queue.in_order_streak == kStreakOfAnOrderedQueue && by_barrier()) return flight.signal;
  const forwarding::Relay relay(application, on_relayed_completion,
                                reinterpret_cast<void*>(flight.signal), &queue.proxy);
  flight.relayed = relay.signal() != hsa::Signal{};
  queue.has_relays |= flight.relayed;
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
  if (!state::enabled(category::kPcSample)) return nullptr;
  DispatchSampler* sampler = dispatch_sampler.load(std::memory_order_acquire);
  return sampler != nullptr && sampler->configured_on(agent) ? sampler : nullptr;
}

[[gnu::noinline]] Packet* append_marker(Packet* out, DispatchSampler& sampler, const Agent& agent,
                                        schema::Dispatch dispatch, std::uint64_t id,
                                        bool selected) {
  dispatch.id = id;
  return append(out, sampler.marker_for(agent, dispatch, selected));
}

// Stands for a launch that is not to be recorded. On a GPU that is being sampled it still needs a
// marker, by which its samples are told from those that have lost their dispatch.
constexpr Launch kUnwanted;

// Null if the dispatch needs nothing from us.
[[gnu::always_inline]] inline const Launch* launch_of(const TracedQueue& queue,
                                                      std::uint64_t index) {
  if (!state::enabled(kDispatchCategories)) return nullptr;
  if (const Launch* launch = queue.notes.launch_of(index)) return launch;
  const bool needs_marker =
      sampler_of(queue.agent) != nullptr && state::stopping_since_ns() == INT64_MAX;
  return needs_marker ? &kUnwanted : nullptr;
}

// With the queue's lock.
[[gnu::always_inline]] inline Packet* trace_dispatch(TracedQueue& queue, const Packet& packet,
                                                     const Launch& launch, Packet* out) {
  const bool in_order = packet.waits_for_earlier();
  queue.in_order_streak =
      in_order ? std::min(queue.in_order_streak + 1, kStreakOfAnOrderedQueue) : 0;
  kernels::Kernel kernel = kernel_of(queue, packet);
  kernel.selected &= &launch != &kUnwanted;
  const bool recorded = kernel.selected && state::enabled(category::kKernel);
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
    if (kernel.selected) untimed_dispatches.add();
    return nullptr;
  }
  flight->id = new_dispatch_id();
  fill_row(*row, queue, packet, launch, kernel);
  if (recorded) capture::publish(*row, flight->id);
  if (sampler != nullptr) {
    out = append_marker(out, *sampler, queue.agent, *row, flight->id, kernel.selected);
  }
  *out = packet;
  out++->completion = signal;
  if (flight->application_times != nullptr) {
    out = append_barrier(await_relays(queue, out), {}, packet.completion);
  }
  queue.flights.commit();
  completion::expect_work();
  return out;
}

[[gnu::noinline]] Packet* pass_with_signal(TracedQueue& queue, const Packet& packet, Packet* out) {
  forwarding::forget_times(packet.completion);
  Packet* end = packet.waits_for_earlier() ? await_relays(queue, out) : out;
  return end != out ? append(end, packet) : nullptr;
}

// Appends what replaces the packet, and returns the new end. Null if it is to pass unchanged.
[[gnu::always_inline]] inline Packet* rewrite(TracedQueue& queue, const Packet& packet,
                                              std::uint64_t index, Packet* out) {
  if (!packet.is_dispatch()) {
    if (!is_known(packet) && state::recording(kDispatchCategories)) unknown_packets.add();
  } else if (const Launch* launch = launch_of(queue, index);
             launch != nullptr && queue.lock.lock()) {
    const bool is_open = !queue.closed && index >= queue.written_off_below;
    Packet* end = is_open ? trace_dispatch(queue, packet, *launch, out) : nullptr;
    if (index != LaunchNotes::kNoIndex) queue.notes.set_read_below(index + 1);
    queue.lock.unlock();
    if (end != nullptr) return end;
  }
  return packet.completion != hsa::Signal{} ? pass_with_signal(queue, packet, out) : nullptr;
}

[[gnu::noinline]] void intercept_one(TracedQueue& queue, const Packet& packet, std::uint64_t index,
                                     hsa::PacketWriter write) {
  std::array<Packet, kMostPacketsForOne> out;
  const Packet* end = rewrite(queue, packet, index, out.data());
  queue.notes.set_read_below(index + 1);
  if (end == nullptr) return write(&packet, 1);
  write(out.data(), end - out.data());
}

[[gnu::noinline]] void intercept_batch(TracedQueue& queue, const Packet* packets,
                                       std::uint64_t count, std::uint64_t first_index,
                                       hsa::PacketWriter write) {
  Batch batch(queue.proxy, packets, count, first_index, queue.notes.read_below());
  const bool tracing = state::enabled(kDispatchCategories);
  const std::size_t room = count * kMostPacketsForOne;
  if ((tracing || queue.has_relays || batch.wraps()) &&
      (room <= queue.rewritten.size() || guarded([&] { queue.rewritten.resize(room); }))) {
    Packet* out = queue.rewritten.data();
    for (std::uint64_t i = 0; i < count; ++i) {
      Packet* end = rewrite(queue, batch[i], batch.index_of(i), out);
      out = end != nullptr ? end : append(out, batch[i]);
    }
    queue.notes.set_read_below(batch.end_index());
    return write(queue.rewritten.data(), out - queue.rewritten.data());
  }
  for (std::uint64_t i = 0; i < count; ++i) {
    forwarding::forget_times(batch[i].completion);
    if (tracing && batch[i].is_dispatch()) untimed_dispatches.add();
  }
  queue.notes.set_read_below(batch.end_index());
  batch.write_unchanged(write);
}

}  // namespace

void intercept_packets(const Packet* packets, std::uint64_t count, std::uint64_t first_index,
                       void* traced_queue, hsa::PacketWriter write) {
  auto& queue = *static_cast<TracedQueue*>(traced_queue);
  if (count != 1 || packets != &queue.proxy.ring[first_index & (queue.proxy.size - 1)]) {
    return intercept_batch(queue, packets, count, first_index, write);
  }
  // A dormant or paused process spends only this on most packets.
  if (packets->completion == hsa::Signal{} &&
      (!state::enabled(kDispatchCategories) ||
       (queue.notes.launch_of(first_index) == nullptr && !state::enabled(category::kPcSample)))) {
    queue.notes.set_read_below(first_index + 1);
    return write(packets, 1);
  }
  intercept_one(queue, *packets, first_index, write);
}

void write_off_waiting_dispatches(TracedQueue& queue) noexcept {
  if (!state::enabled(category::kKernel) || !queue.lock.lock()) return;
  const hsa::Queue& proxy = queue.proxy;
  const std::uint64_t read_index = hsa::queue_load_read_index_scacquire(&proxy);
  const std::uint64_t end_index =
      std::min(hsa::queue_load_write_index_relaxed(&proxy), read_index + proxy.size);
  // The runtime moves the read index late, so some above it may have been passed on.
  std::uint64_t index = std::max({read_index, queue.notes.read_below(), queue.written_off_below});
  for (; index < end_index; ++index) {
    const Packet& packet = proxy.ring[index & (proxy.size - 1)];
    const Launch* launch =
        is_ready(packet) && packet.is_dispatch() ? queue.notes.launch_of(index) : nullptr;
    if (launch == nullptr) continue;
    const kernels::Kernel kernel = kernel_of(queue, packet);
    if (!kernel.selected) continue;
    schema::Unfinished row;
    fill_row(row, queue, packet, *launch, kernel);
    row.id = new_dispatch_id();
    row.end = boot_ns();
    capture::write(row);
  }
  queue.written_off_below = end_index;
  queue.lock.unlock();
}

std::uint64_t new_dispatch_id() noexcept {
  return last_dispatch_id.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace wavespan
