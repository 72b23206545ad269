#include "dispatch/admission.h"

#include <array>
#include <cstring>

#include "capture/capture.h"
#include "dispatch/completion.h"
#include "dispatch/ids.h"
#include "dispatch/plain_dispatch.h"
#include "hsa/signal_memory.h"
#include "signals/forwarders.h"
#include "signals/loans.h"
#include "state/switches.h"
#include "support/guarded.h"

namespace wavespan {
namespace {

using hsa::Packet;
using Reservation = LaunchSlots::Reservation;

LossCounter unknown_packets{loss::kUnknownPacket};
LossCounter unnamed_dispatches{loss::kDispatchOfUnknownKernel};
LossCounter untimed_dispatches{loss::kDispatchNotTimed};

bool is_known(const Packet& packet) {
  if (packet.type() != hsa::kVendorPacket) return packet.type() <= hsa::kBarrierOrPacket;
  return packet.format == hsa::kMarkerFormat ||
         (packet.format >= hsa::kPm4Format && packet.format <= hsa::kExtendedDispatchFormat);
}

[[gnu::cold, gnu::noinline]] kernels::Kernel learn_kernel(TracedQueue& queue,
                                                          std::uint64_t address) {
  kernels::Kernel kernel;
  const auto learn = [&] {
    if (const std::uint32_t epoch = kernels::epoch(); queue.epoch != epoch) {
      queue.kernels.clear();
      queue.id = agents::queue_id(queue.agent, queue.number);
      queue.epoch = epoch;
    }
    kernel = kernels::at_address(address);
  };
  if (guarded(learn, failed_records)) guarded([&] { queue.kernels.add(address, kernel); });
  return kernel;
}

inline kernels::Kernel kernel_of(TracedQueue& queue, const Packet& packet) {
  const kernels::Kernel* known = queue.kernels.find(packet.kernel_object);
  return known != nullptr && queue.epoch == kernels::epoch()
             ? *known
             : learn_kernel(queue, packet.kernel_object);
}

void fill_row(schema::Dispatch& row, const TracedQueue& queue, const Packet& packet,
              const Reservation& reserved, std::uint64_t index, kernels::Kernel kernel) {
  fill_dispatch(row, queue, packet, reserved, index, kernel);
  row.start = row.launch != 0 ? row.launch : boot_ns();
  if (packet.type() != hsa::kDispatchPacket) {
    const Packet::Clusters& clusters = packet.clusters;
    row.grid_x = clusters.count_x * clusters.workgroups[0] * packet.workgroup[0];
    row.grid_y = std::uint32_t{clusters.count_y} * clusters.workgroups[1] * packet.workgroup[1];
    row.grid_z = std::uint32_t{clusters.count_z} * clusters.workgroups[2] * packet.workgroup[2];
  }
  if (kernel.id == 0 && kernel.selected) unnamed_dispatches.add();
}

// Gives the times to the application's signal, and completes the flight's as the GPU would have.
void on_forwarded_completion(hsa::Signal forwarded, hsa::Signal application, void* flight_signal) {
  const hsa::Interval ticks = hsa::ticks_of(forwarded);
  const hsa::Signal own{reinterpret_cast<std::uint64_t>(flight_signal)};
  if (loans::settle(application)) hsa::set_ticks(application, ticks);
  hsa::set_ticks(own, ticks);
  hsa::set_value(own, 0);
}

// For a dispatch that has a signal. Returns the one that it is to have, or null if there is no way
// to time it.
[[gnu::noinline]] hsa::Signal borrow_or_forward(const FlightList::Place& place,
                                                hsa::Signal application) {
  Flight& flight = *place.flight;
  if (loans::open(*place.loan, loans::Work::kDispatch, application)) {
    flight.timing = Timing::kBorrowed;
    return application;
  }
  flight.timing = Timing::kForwarded;
  void* const flight_signal = reinterpret_cast<void*>(flight.signal);
  return SignalForwarder(application, on_forwarded_completion, flight_signal).signal();
}

bool is_sampled(const Agent& agent) {
  if (!state::enabled(category::kPcSample)) return false;
  const DispatchSampler* sampler = dispatch_sampler.load(std::memory_order_acquire);
  return sampler != nullptr && sampler->configured_on(agent);
}

// False if the dispatch needs nothing from us, or cannot be timed.
[[gnu::always_inline]] inline bool add_flight(TracedQueue& queue, const Packet& packet,
                                              std::uint64_t index, Admission& admission) {
  // On a GPU that is being sampled, a launch that is not to be recorded still needs its times. By
  // them its samples are told from those that have lost their dispatch.
  static constexpr Reservation kUnwanted;
  const bool sampled = is_sampled(queue.agent);
  const Reservation* reserved = queue.launches.wanted_at(index);
  if (reserved == nullptr && (!sampled || state::stopping_since_ns() != INT64_MAX)) return false;
  // Or another thread's launches would keep the exit waiting.
  if (state::exiting() && reserved != nullptr &&
      reserved->launch.time > state::stopping_since_ns()) {
    count_during_exit(queue, packet);
    return false;
  }
  kernels::Kernel kernel = kernel_of(queue, packet);
  kernel.selected &= reserved != nullptr;
  const bool recorded = kernel.selected && state::enabled(category::kKernel);
  if (!recorded && !sampled) return false;

  const FlightList::Place place = queue.flights.reserve();
  Flight* const flight = place.flight;
  hsa::Signal signal{};
  if (flight != nullptr) {
    *flight = {flight->signal,
               0,
               capture::generation(),
               Timing::kOwnSignal,
               packet.waits_for_earlier(),
               recorded,
               sampled};
    signal = packet.completion == hsa::Signal{} ? flight->signal
                                                : borrow_or_forward(place, packet.completion);
  }
  if (signal == hsa::Signal{}) {
    if (kernel.selected && !capture::count_if_pending_cannot_grow(1)) untimed_dispatches.add();
    return false;
  }
  schema::Unfinished& row = *place.row;
  flight->id = new_dispatch_id();
  fill_row(row, queue, packet, reserved != nullptr ? *reserved : kUnwanted, index, kernel);
  if (recorded) capture::publish(row, flight->id);
  if (sampled) {
    admission.sampled = {flight->id, row.launch,         kernel.id,
                         queue.id,   flight->generation, kernel.selected};
  }
  admission.completion = signal;
  queue.flights.commit();
  completion::expect_work();
  return true;
}

// A flight that only tells when the packet has ended. Returns its signal, or null if there is none.
hsa::Signal add_bare_flight(TracedQueue& queue, const Packet& packet, std::uint64_t id) {
  const FlightList::Place place = queue.flights.reserve();
  if (place.flight == nullptr) return {};
  *place.flight = {place.flight->signal, id, 0, Timing::kOwnSignal, packet.waits_for_earlier()};
  const hsa::Signal signal = packet.completion == hsa::Signal{}
                                 ? place.flight->signal
                                 : borrow_or_forward(place, packet.completion);
  if (signal == hsa::Signal{}) return {};
  queue.flights.commit();
  completion::expect_work();
  return signal;
}

// For a packet that is no dispatch.
Role role_of_other(const Packet& packet) {
  // A barrier's signals follow its first word. A barrier on a value has only one.
  std::array<std::uint64_t, 6> words{};
  std::memcpy(words.data(), &packet, sizeof words);
  if (packet.type() == hsa::kBarrierOrPacket) return Role::kWaitingBarrier;
  if (packet.type() == hsa::kBarrierAndPacket) {
    const bool waits = (words[1] | words[2] | words[3] | words[4] | words[5]) != 0;
    return waits ? Role::kWaitingBarrier : Role::kPlainBarrier;
  }
  if (packet.type() == hsa::kVendorPacket && packet.format == hsa::kBarrierValueFormat) {
    return words[1] != 0 ? Role::kWaitingBarrier : Role::kPlainBarrier;
  }
  return Role::kOpaque;
}

// Visits each dispatch in these slots that is to be recorded.
template <class Visit>
void for_each_waiting(TracedQueue& queue, std::uint64_t first_index, std::uint64_t end_index,
                      Visit visit) {
  if (!state::enabled(category::kKernel)) return;
  for (std::uint64_t index = first_index; index < end_index; ++index) {
    const Packet& packet = queue.ring.slot(index);
    const Reservation* reserved =
        packet.is_written() && packet.is_dispatch() ? queue.launches.peek_at(index) : nullptr;
    if (reserved == nullptr) continue;
    const kernels::Kernel kernel = kernel_of(queue, packet);
    if (kernel.selected) visit(index, *reserved, kernel);
  }
}

}  // namespace

void admit(TracedQueue& queue, const Packet& packet, std::uint64_t index,
           Admission& admission) noexcept {
  admission.completion = packet.completion;
  admission.sampled.dispatch = 0;
  if (packet.is_dispatch()) {
    if (state::enabled(kDispatchCategories) && add_flight(queue, packet, index, admission)) return;
  } else if (!is_known(packet) && state::recording(kDispatchCategories)) {
    unknown_packets.add();
  }
  if (packet.completion != hsa::Signal{}) loans::give_up(packet.completion);
}

Bearing bearing_of(TracedQueue& queue, const Packet& packet, std::uint64_t index) noexcept {
  if (!packet.is_dispatch()) return {role_of_other(packet), false, 0};
  const Reservation* reserved = queue.launches.peek_at(index);
  const kernels::Kernel kernel = kernel_of(queue, packet);
  const bool is_recorded =
      reserved != nullptr && kernel.selected &&
      !(state::exiting() && reserved->launch.time > state::stopping_since_ns());
  // A cooperative launch may span several GPUs.
  const bool is_collective = kernel.is_collective || queue.ring.type == hsa::kCooperativeQueue ||
                             (reserved != nullptr && reserved->launch.collective != 0);
  if (is_collective) return {Role::kCollective, is_recorded, kernel.id};
  return {is_recorded ? Role::kCandidate : Role::kKernel, is_recorded, kernel.id};
}

GatedAdmission admit_at_gate(TracedQueue& queue, const Packet& packet, std::uint64_t index,
                             Role role) noexcept {
  Admission admission{};
  if (packet.is_dispatch() && add_flight(queue, packet, index, admission)) {
    const Flight& flight = queue.flights.newest();
    if (admission.sampled.dispatch != 0) {
      dispatch_sampler.load()->placed(queue.agent, admission.sampled, queue.ring, index);
    }
    return {admission.completion, true, flight.recorded ? flight.id : 0};
  }
  if (packet.is_dispatch() || role == Role::kWaitingBarrier) {
    const hsa::Signal signal =
        add_bare_flight(queue, packet, packet.is_dispatch() ? Flight::kUnnamed | index : 0);
    if (signal != hsa::Signal{}) return {signal, true, 0};
    if (packet.completion != hsa::Signal{}) loans::give_up(packet.completion);
  } else {
    admit(queue, packet, index, admission);
  }
  return {packet.completion, false, 0};
}

void count_during_exit(TracedQueue& queue, const Packet& packet) noexcept {
  if (context::wanted(category::kKernel) && kernel_of(queue, packet).selected) {
    state::launched_during_exit.add();
  }
}

void count_waiting(TracedQueue& queue, std::uint64_t first_index,
                   std::uint64_t end_index) noexcept {
  std::uint64_t count = 0;
  for_each_waiting(queue, first_index, end_index, [&](auto&&... /*dispatch*/) { ++count; });
  const std::uint64_t before = queue.waiting.exchange(count);
  count > before ? waiting_dispatches.add(count - before)
                 : waiting_dispatches.subtract(before - count);
}

std::uint64_t record_waiting_as_unfinished(TracedQueue& queue, std::uint64_t first_index,
                                           std::uint64_t end_index) noexcept {
  std::uint64_t recorded_below = first_index;
  const auto record = [&](std::uint64_t index, const Reservation& reserved,
                          kernels::Kernel kernel) {
    schema::Unfinished row;
    fill_row(row, queue, queue.ring.slot(index), reserved, index, kernel);
    row.id = new_dispatch_id();
    row.end = boot_ns();
    capture::write(row);
    recorded_below = index + 1;
  };
  for_each_waiting(queue, first_index, end_index, record);
  return recorded_below;
}

}  // namespace wavespan
