// The way through admission for nearly all packets, inlined into the launch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "capture/capture.h"
#include "dispatch/ids.h"
#include "dispatch/traced_queue.h"
#include "state/switches.h"

namespace wavespan {

// All but the start and the id, which publishes the row. The grid is that of a plain dispatch.
[[gnu::always_inline]] inline void fill_dispatch(schema::Dispatch& __restrict row,
                                                 const TracedQueue& queue,
                                                 const hsa::Packet& packet,
                                                 const LaunchSlots::Reservation& reserved,
                                                 std::uint64_t index, kernels::Kernel kernel) {
  const Launch launch = reserved.launch;  // a copy, which lets the compiler move it in wide pieces
  launch.copy_to(row);
  row.ordinal = reserved.ordinal_of(index);
  row.kernel = kernel.id;
  row.queue = queue.id;
  row.lds = packet.lds_bytes;
  row.scratch = packet.scratch_bytes;
  static_assert(offsetof(schema::Dispatch, grid_z) == offsetof(schema::Dispatch, grid_x) + 8 &&
                offsetof(schema::Dispatch, workgroup_z) ==
                    offsetof(schema::Dispatch, workgroup_x) + 4);
  auto* const bytes = reinterpret_cast<char*>(&row);
  std::memcpy(bytes + offsetof(schema::Dispatch, grid_x), packet.grid, sizeof packet.grid);
  std::memcpy(bytes + offsetof(schema::Dispatch, workgroup_x), packet.workgroup,
              sizeof packet.workgroup);
}

// Does what admit() would for a dispatch of a known kernel that has no signal, and is recorded and
// not sampled. It passes the signal that the packet is to have to `give`. For anything else, an
// unwritten slot included, it returns false. It needs the queue's lock, and a call of
// completion::expect_work() afterwards.
template <class Give>
[[gnu::always_inline]] inline bool admit_plain_dispatch(TracedQueue& queue,
                                                        const hsa::Packet& packet,
                                                        std::uint64_t index, Give give) noexcept {
  const std::uint16_t header = __atomic_load_n(&packet.header, __ATOMIC_ACQUIRE);
  if ((header & 0xFF) != hsa::kDispatchPacket || packet.completion != hsa::Signal{} ||
      !state::enabled_without(category::kKernel, category::kPcSample) || state::exiting()) {
    return false;
  }
  const LaunchSlots::Reservation* reserved = queue.launches.oldest_if_wanted_at(index);
  if (reserved == nullptr || queue.epoch != kernels::epoch()) return false;
  const kernels::Kernel& kernel = queue.kernels.find_or_blank(packet.kernel_object);
  if (!kernel.selected || kernel.id == 0 || !queue.flights.make_room()) {
    return false;
  }

  const std::uint64_t id = new_dispatch_id();  // before the stores, which it would wait for
  const FlightList::Place place = queue.flights.next();
  fill_dispatch(*place.row, queue, packet, *reserved, index, kernel);
  place.row->start = reserved->launch.time;
  capture::publish(*place.row, id);
  Flight& flight = *place.flight;
  flight.id = id;
  flight.generation = capture::generation();
  flight.timing = Timing::kOwnSignal;
  flight.in_order = (header & hsa::kBarrierBit) != 0;
  flight.recorded = true;
  flight.sampled = false;
  const hsa::Signal signal = flight.signal;
  queue.flights.commit();
  give(signal);
  return true;
}

}  // namespace wavespan
