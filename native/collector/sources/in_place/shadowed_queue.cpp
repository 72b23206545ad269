#include "sources/in_place/shadowed_queue.h"

#include <algorithm>
#include <string>

#include "capture/capture.h"
#include "dispatch/admission.h"
#include "dispatch/plain_dispatch.h"
#include "hsa/copies.h"
#include "hsa/functions.h"
#include "support/guarded.h"
#include "support/prefetch.h"
#include "support/warn.h"

namespace wavespan::in_place {
namespace {

// A thread may lose its core between writing a packet and ringing. Only one that goes on launching
// without ever ringing through the runtime has a doorbell of its own.
constexpr std::uint32_t kRescuesOfADirectDoorbell = 64;

// About two seconds. They are counted, since a process that was stopped has not waited meanwhile.
constexpr unsigned kMostNaps = 20'000;

constexpr const char* kInterrupted = "a signal handler or another tool held up a launch halfway";
constexpr const char* kRawIndex = "the program or the GPU writes its index without the HSA runtime";
constexpr const char* kDirectDoorbell =
    "the program seems to ring its doorbell without the HSA runtime, as HIP does under "
    "DEBUG_CLR_DIRECT_DOORBELL";

std::atomic<int> shadowing_queues{0};

// From here on, a reserved slot still holds a valid packet of the previous lap.
std::uint64_t end_of_room(const hsa::Queue& ring) {
  return hsa::queue_load_read_index_scacquire(&ring) + ring.size;
}

// True if the runtime cannot tell.
bool is_in_device_memory(const hsa::Queue& ring) {
  hsa::PointerInfo info;
  if (hsa::pointer_info(ring.ring, &info, nullptr, nullptr, nullptr) != hsa::kSuccess) return true;
  const Agent* owner = info.type != 0 ? agents::find(info.owner) : nullptr;
  return owner == nullptr || owner->is_gpu();
}

}  // namespace

ShadowedQueue::ShadowedQueue(hsa::Queue& queue, const Agent& owner)
    : WatchedQueue(Kind::kHardware, queue, owner), in_device_memory_(is_in_device_memory(queue)) {}

void ShadowedQueue::set_mode(Mode next) noexcept {
  const bool shadowed = mode_.exchange(next) == Mode::kShadowing;
  shadowing_queues += static_cast<int>(next == Mode::kShadowing) - static_cast<int>(shadowed);
}

bool ShadowedQueue::any_shadows() noexcept { return shadowing_queues != 0; }

const char* const ShadowedQueue::kMovedBack = "the program moved its write index backwards";

[[gnu::cold]] bool ShadowedQueue::wait_to_enter(const Layer& below) noexcept {
  // A covered layer is reached again when the top one passes a call on.
  if (lock.held_by_this_thread() && (&below != &top() || mode() != Mode::kShadowing)) return false;
  unsigned naps = 0;
  if (lock.lock_unless([&] { return mode() == Mode::kAbandoned || ++naps > kMostNaps; }))
    return true;
  // A signal handler has interrupted the holder, which may be this thread, and may be exiting.
  if (mode() != Mode::kAbandoned) abandon(kInterrupted);
  return false;
}

void ShadowedQueue::ring_unshadowed(const Layer& below, std::uint64_t index) noexcept {
  if (state::exiting() && state::enabled(category::kKernel) && &below == &top() && enter(below)) {
    const std::uint64_t end = std::min(index + 1, below.load(&ring));
    for (; published() < end; ++published_) {
      const hsa::Packet& packet = ring.slot(published());
      if (packet.is_or_was_dispatch()) count_during_exit(*this, packet);
    }
    lock.unlock();
  }
  below.ring(ring, index);
}

[[gnu::noinline]] void ShadowedQueue::ring_doorbell(const Layer& below,
                                                    std::uint64_t index) noexcept {
  if (mode() != Mode::kShadowing) return ring_unshadowed(below, index);
  if (&below != &top()) {
    // The tool above may hold a lock that the holder of ours waits for. If the packet is still in
    // our shadow, the sweep publishes it.
    if (const std::uint64_t real = below.load(&ring); real > 0) {
      below.ring(ring, std::min(index, real - 1));
    }
    return;
  }
  if (!enter(below)) return below.ring(ring, index);
  rescues_ = 0;
  if (mode() == Mode::kShadowing) check_real_index(below);
  const bool shadows = mode() == Mode::kShadowing;
  if (shadows) publish(below);
  lock.unlock();
  if (!shadows) ring_unshadowed(below, index);
}

[[gnu::always_inline]] inline bool ShadowedQueue::admit_if_plain(std::uint64_t index) noexcept {
  hsa::Packet& slot = ring.slot(index);
  prefetch_to_write<1, 2 * sizeof slot>(&slot);  // or a later doorbell's lock waits for its packet
  return admit_plain_dispatch(*this, slot, index, [&](hsa::Signal signal) {
    // The queue may have been abandoned while this thread was held up.
    if (mode() == Mode::kShadowing) slot.completion = signal;
  });
}

void ShadowedQueue::ring_from_top(std::uint64_t index, const Layer& below) noexcept {
  if (mode() != Mode::kShadowing || !enter_if_in_step()) return ring_doorbell(below, index);
  rescues_ = 0;
  const std::uint64_t first = published();
  if (first + 1 == reserved() && first < room_below_ && gate == nullptr && !in_device_memory_ &&
      admit_if_plain(first)) {
    completion::expect_work();
    stop_waiting(*this, 1);
    launches.forget_all();
    if (mode() == Mode::kShadowing) tell_gpu(below, first + 1);
  } else {
    publish(below);
  }
  lock.unlock();
}

[[gnu::noinline]] void ShadowedQueue::publish(const Layer& below) noexcept {
  if (reserved() > room_below_) room_below_ = end_of_room(ring);
  const std::uint64_t end = std::min(reserved(), room_below_);
  // Such a ring is write-combined and slow to read: hence the fences, and one copy of each packet.
  if (in_device_memory_) __builtin_ia32_mfence();
  if (gate != nullptr) return offer(below, end);
  std::uint64_t index = published();
  Admission admission;
  for (; index < end && mode() == Mode::kShadowing; ++index) {
    if (!in_device_memory_ && admit_if_plain(index)) continue;
    hsa::Packet& slot = ring.slot(index);
    if (!slot.is_written()) break;  // its producer will ring later
    const hsa::Packet packet = slot;
    admit(*this, packet, index, admission);
    if (mode() != Mode::kShadowing) return;  // abandoned while this thread was held up
    if (admission.completion != packet.completion) slot.completion = admission.completion;
    if (admission.sampled.dispatch != 0) {
      dispatch_sampler.load()->placed(agent, admission.sampled, ring, index);
    }
  }
  if (index != published()) completion::expect_work();
  stop_waiting(*this, index - published());
  hand_over(below, index);
}

void ShadowedQueue::account_for_unseen(std::uint64_t real_index) noexcept {
  const std::uint32_t seen = std::exchange(disturbances_seen_, disturbances.load());
  if (real_index <= published()) return;
  if (seen == disturbances_seen_) return abandon(kRawIndex);
  count_unseen(real_index - published());
  published_ = untracked_below_ = real_index;
  if (gate != nullptr) ++gate->intrusions;
  reserved_ = std::max(reserved(), real_index);
}

void ShadowedQueue::start_shadowing() noexcept {
  disturbances_seen_ = disturbances;
  rescues_ = 0;
  reserved_ = published_ = offered_ = untracked_below_ = top().load(&ring);
  set_mode(Mode::kShadowing);
}

// The GPU waits at an unwritten slot, so the real index can take the shadow's place at any time.
void ShadowedQueue::stop_shadowing(Mode next) noexcept {
  const Layer& below = top();
  // The gate loses sight of this queue. Without held packets, that matters only if it goes on.
  if (gate != nullptr && (next == Mode::kAbandoned || reserved() > published())) ++gate->intrusions;
  if (mode() == Mode::kShadowing && reserved() > published()) {
    if (reserved() > below.load(&ring)) below.store(&ring, reserved());
    // We have swallowed the doorbells of the packets behind an unwritten one.
    below.ring(ring, std::min(reserved(), end_of_room(ring)) - 1);
  }
  stop_waiting(*this);
  stop_holding(UINT64_MAX);
  set_mode(next);
}

void ShadowedQueue::abandon(const char* cause) noexcept {
  cause_ = cause;
  if (mode() == Mode::kPassing) published_ = index_in_memory();
  stop_shadowing(Mode::kAbandoned);
}

void ShadowedQueue::count_abandoned() noexcept {
  const std::uint64_t real = top().load(&ring);
  if (real <= published()) return;
  count_unseen(real - published_.exchange(real));
  if (!abandonment_note_.first()) return;
  guarded([&] {
    const std::string text = "Queue " + std::to_string(number) + " of GPU " +
                             std::to_string(agent.row.index) + " is no longer traced, as " +
                             cause_.load() + ". Its packets count as `packet_not_traced`.";
    capture::note(text);
    warn_once("%s", text.c_str());
  });
}

void ShadowedQueue::begin_session() noexcept {
  if (mode() == Mode::kAbandoned) {
    if (!doubted()) published_ = top().load(&ring);
  } else if (enter(top())) {
    in_session_ = true;
    if (mode() == Mode::kPassing && !doubted()) start_shadowing();
    lock.unlock();
  }
}

void ShadowedQueue::end_session() noexcept {
  // The holder of the lock may be a thread that exit() has interrupted.
  const bool locked = mode() != Mode::kAbandoned && lock.lock();
  if (locked) in_session_ = false;
  if (mode() == Mode::kShadowing && may_be_gone()) {
    set_mode(Mode::kPassing);
  } else if (mode() == Mode::kShadowing && locked) {
    check_real_index(top());
    if (gate != nullptr) release(top(), &unmeasured::cut_short, Release::kAll);
    if (mode() == Mode::kShadowing) {
      const std::uint64_t recorded_below =
          record_waiting_as_unfinished(*this, published(), std::min(reserved(), end_of_room(ring)));
      stop_shadowing(Mode::kPassing);
      published_ = recorded_below;
    }
  } else if (mode() == Mode::kShadowing && lock.held_by_this_thread()) {
    abandon(kInterrupted);
  }
  if (locked) lock.unlock();
  if (mode() == Mode::kAbandoned && !doubted()) count_abandoned();
}

// Nothing was published since the last sweep.
void ShadowedQueue::watch_stalled() noexcept {
  check_real_index(top());
  if (mode() != Mode::kShadowing) return;
  if (hsa::queue_load_read_index_scacquire(&ring) > published()) return abandon(kDirectDoorbell);
  const std::uint64_t end = std::min(reserved(), end_of_room(ring));
  if (gate != nullptr) watch_keeper();
  const std::uint64_t first = std::max(published(), offered_);  // that no doorbell has told us of
  count_waiting(*this, first, end);
  const bool is_written = first < end && ring.slot(first).is_written();
  if (!std::exchange(was_written_at_last_sweep_, is_written) || !is_written) return;
  // HSA lets the GPU take a written packet before its doorbell.
  publish(top());
  if (++rescues_ == kRescuesOfADirectDoorbell) abandon(kDirectDoorbell);
}

bool ShadowedQueue::tend() noexcept {
  if (mode() == Mode::kPassing || may_be_gone()) return false;
  if (mode() == Mode::kAbandoned) {
    if (!doubted()) count_abandoned();
    return false;
  }
  // A queue that moves is checked by its launches, and they should not find the lock taken.
  const std::uint64_t now = published();
  if (std::exchange(published_at_last_sweep_, now) != now) {
    was_written_at_last_sweep_ = false;
  } else if ((reserved() != now || index_in_memory() != now) && lock.try_lock()) {
    if (mode() == Mode::kShadowing && published() == now) watch_stalled();
    lock.unlock();
  }
  return reserved() != published();
}

}  // namespace wavespan::in_place
