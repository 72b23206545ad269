#include "sources/hip/submissions.h"

#include <cstddef>

#include "gpu/agents.h"
#include "hsa/copies.h"
#include "hsa/functions.h"

namespace wavespan::hip_submissions {
namespace {

// The slots that this thread has reserved and not yet rung for.
struct Reservation {
  const hsa::Queue* queue;
  std::uint64_t next;
  std::uint64_t end;
};

[[gnu::tls_model("initial-exec")]] thread_local Reservation reservation{};
Listener* listener = nullptr;

template <const auto& kFunction>
hsa::Hook<kFunction> next;

template <const auto& kFunction>
std::uint64_t reserve(const hsa::Queue* queue, std::uint64_t count) {
  const std::uint64_t first = next<kFunction>(queue, count);
  if (hsa::usable() && listener->reserved(count)) reservation = {queue, first, first + count};
  return first;
}

void tell_of_packets(std::uint64_t last) {
  Reservation& own = reservation;
  std::uint32_t kernels = 0;
  std::uint32_t barriers = 0;
  for (; own.next < own.end && own.next <= last; ++own.next) {
    const hsa::Packet& packet = own.queue->ring[own.next & (own.queue->size - 1)];
    ++(packet.is_or_was_dispatch() ? kernels : barriers);
  }
  listener->submitted(kernels, barriers);
}

template <const auto& kFunction>
void store(hsa::Signal signal, std::int64_t value) {
  if (reservation.next < reservation.end && signal == reservation.queue->doorbell) {
    tell_of_packets(value);
  }
  next<kFunction>(signal, value);
}

bool is_gpu(hsa::Agent handle) {
  const Agent* const agent = agents::find(handle);
  return agent != nullptr && agent->is_gpu();
}

hsa::Status told(hsa::Status status, std::optional<std::uint64_t> bytes, bool between_gpus) {
  if (hsa::usable()) listener->handed_to_engine({bytes, between_gpus, status == hsa::kSuccess});
  return status;
}

template <const auto& kFunction, class... Rest>
hsa::Status copy_linear(void* to, hsa::Agent destination, const void* from, hsa::Agent source,
                        std::size_t bytes, Rest... rest) {
  return told(next<kFunction>(to, destination, from, source, bytes, rest...), bytes,
              is_gpu(source) && is_gpu(destination));
}

hsa::Status copy_rect(const hsa::PitchedPointer* to, const hsa::Dimensions* to_corner,
                      const hsa::PitchedPointer* from, const hsa::Dimensions* from_corner,
                      const hsa::Dimensions* range, hsa::Agent gpu, hsa::CopyDirection direction,
                      std::uint32_t count, const hsa::Signal* after, hsa::Signal completion) {
  // HIP does not always say that a rectangle's other end is the host, so any record may match.
  return told(next<hsa::memory_async_copy_rect>(to, to_corner, from, from_corner, range, gpu,
                                                direction, count, after, completion),
              range != nullptr ? std::uint64_t{range->x} * range->y * range->z : 0, true);
}

template <class... Arguments>
hsa::Status copy_batch(Arguments... arguments) {
  return told(next<hsa::memory_async_batch_copy>(arguments...), std::nullopt, true);
}

template <const auto&... kFunctions>
void hook_reservations() {
  (next<kFunctions>.install(reserve<kFunctions>), ...);
}

}  // namespace

void patch_runtime(Listener& new_listener) {
  listener = &new_listener;
  hook_reservations<hsa::queue_add_write_index_scacq_screl, hsa::queue_add_write_index_scacquire,
                    hsa::queue_add_write_index_relaxed, hsa::queue_add_write_index_screlease>();
  next<hsa::signal_store_relaxed>.install(store<hsa::signal_store_relaxed>);
  next<hsa::signal_store_screlease>.install(store<hsa::signal_store_screlease>);
  next<hsa::memory_async_copy>.install(copy_linear<hsa::memory_async_copy>);
  next<hsa::memory_async_copy_on_engine>.install(copy_linear<hsa::memory_async_copy_on_engine>);
  next<hsa::memory_async_copy_rect>.install(copy_rect);
  next<hsa::memory_async_batch_copy>.install(copy_batch);
}

void forget_reservation() noexcept { reservation = {}; }

}  // namespace wavespan::hip_submissions
