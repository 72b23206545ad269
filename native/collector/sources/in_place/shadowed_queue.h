// A hardware queue of the application. During a session, the application moves a shadow of the
// write index. The real one follows at each doorbell, once the packets have their signals.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "capture/capture.h"
#include "dispatch/completion.h"
#include "sources/in_place/layer.h"
#include "sources/in_place/standing.h"
#include "sources/in_place/watched_queue.h"

namespace wavespan::in_place {

class ShadowedQueue final : public WatchedQueue {
 public:
  ShadowedQueue(hsa::Queue& queue, const Agent& owner);

  // The application's calls, which came through the layer `below`. Returns the index as it was.
  template <IndexCall kCall>
  std::uint64_t move_index(const Layer& below, std::uint64_t operand, std::uint64_t expected);
  void ring_doorbell(const Layer& below, std::uint64_t index) noexcept;
  // Quicker ways for calls that came through the top layer. If the first returns false, it has
  // done nothing, and the call is move_index()'s.
  bool try_reserve(std::uint64_t count, std::uint64_t& first) noexcept;
  void ring_from_top(std::uint64_t index, const Layer& below) noexcept;

  [[nodiscard]] static bool any_shadows() noexcept;

  void begin_session() noexcept override;
  void end_session() noexcept override;
  void set_gate(Gate* next) noexcept override;
  bool tend() noexcept override;
  [[nodiscard]] std::uint64_t reserved_below() const noexcept override {
    return mode() == Mode::kShadowing ? reserved() : 0;
  }
  [[nodiscard]] std::uint64_t handed_over_below() const noexcept override {
    return mode() == Mode::kShadowing ? published() : UINT64_MAX;
  }

  // For the keeper of its gate, under the sweep's lock and after a sweep. It publishes what may
  // pass. With an `excuse`, so do candidates if the first is ready, and they are counted there.
  // What waits for a packet that the GPU passed over `lapse_ns` ago is let go too.
  Standing visit(std::int64_t lapse_ns, LossCounter* excuse) noexcept;
  // Publishes the candidate, and makes it the gate's awaited one unless it cannot be measured.
  void publish_to_measure() noexcept;

 private:
  enum class Release : std::uint8_t { kWhatMayPass, kOneToMeasure, kCandidatesToo, kAll };

  enum class Mode : std::uint8_t {
    kPassing,
    kShadowing,
    kAbandoned,  // for good: two counters would hand out one slot twice
  };

  [[nodiscard]] Mode mode() const { return mode_.load(std::memory_order_acquire); }
  void set_mode(Mode next) noexcept;
  [[nodiscard]] std::uint64_t reserved() const { return reserved_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t published() const {
    return published_.load(std::memory_order_relaxed);
  }
  // What the GPU sees. A tool below us may answer with a shadow of its own.
  [[nodiscard]] std::uint64_t index_in_memory() const {
    return __atomic_load_n(&reinterpret_cast<const hsa::HardwareQueue&>(ring).write_index,
                           __ATOMIC_RELAXED);
  }
  [[nodiscard]] bool may_be_gone() const { return doubted() && reserved() == published(); }

  // Takes the lock. False if the call is to be passed on without it.
  bool enter(const Layer& below) noexcept {
    return mode() != Mode::kAbandoned && (lock.try_lock() || wait_to_enter(below));
  }
  bool wait_to_enter(const Layer& below) noexcept;

  // Takes the lock only if that is free, and the queue shadows and has missed nothing.
  [[gnu::always_inline]] bool enter_if_in_step() noexcept {
    if (!lock.try_lock()) return false;
    if (mode() == Mode::kShadowing && !may_have_missed_packets()) return true;
    lock.unlock();
    return false;
  }

  // These need the lock.
  [[nodiscard]] bool may_have_missed_packets() const noexcept {
    return index_in_memory() > published() ||
           disturbances_seen_ != disturbances.load(std::memory_order_relaxed);
  }
  void check_real_index(const Layer& below) noexcept {
    if (may_have_missed_packets()) account_for_unseen(below.load(&ring));
  }
  void account_for_unseen(std::uint64_t real_index) noexcept;
  void start_shadowing() noexcept;
  bool admit_if_plain(std::uint64_t index) noexcept;
  void publish(const Layer& below) noexcept;
  void hand_over(const Layer& below, std::uint64_t end) noexcept;
  void tell_gpu(const Layer& below, std::uint64_t end) noexcept;
  void stop_shadowing(Mode next) noexcept;
  void abandon(const char* cause) noexcept;
  void watch_stalled() noexcept;

  // These need the lock and a gate. They are in held_packets.cpp.
  [[nodiscard]] bool holds() const { return std::min(offered_, reserved()) > published(); }
  void offer(const Layer& below, std::uint64_t end) noexcept;
  [[nodiscard]] bool may_pass(const hsa::Packet& packet, Role role, Release how) const noexcept;
  // Returns the dispatch that is to be measured, or 0.
  std::uint64_t release(const Layer& below, LossCounter* excuse, Release how) noexcept;
  void watch_keeper() noexcept;

  bool enter_as_keeper() noexcept;
  void stop_holding(std::uint64_t dispatches) noexcept;
  void count_abandoned() noexcept;
  void ring_unshadowed(const Layer& below, std::uint64_t index) noexcept;

  static const char* const kMovedBack;

  const bool in_device_memory_;
  std::atomic<Mode> mode_{Mode::kPassing};
  std::atomic<std::uint64_t> reserved_{0};
  // The real index. Once the queue is abandoned or the process exits, the slots below it have been
  // counted.
  std::atomic<std::uint64_t> published_{0};
  std::atomic<const char*> cause_{nullptr};  // of abandoning it
  // These are under the lock.
  bool in_session_ = false;
  std::uint64_t room_below_ = 0;  // the last end_of_room(), as the GPU keeps the read index busy
  std::uint32_t disturbances_seen_ = 0;
  std::uint32_t rescues_ = 0;  // since the application last rang the doorbell through us
  // These are tend()'s.
  std::uint64_t published_at_last_sweep_ = 0;
  bool was_written_at_last_sweep_ = false;
  capture::OncePerCapture abandonment_note_;
  // These are under the lock, and matter only at a gate.
  std::uint64_t offered_ = 0;          // what would be published without the gate
  std::uint64_t untracked_below_ = 0;  // packets without flights may have yet to end
  bool is_blocked_ = false;            // a waiting barrier has not been seen to end
  bool is_measured_ = false;           // its last published kernel is
  bool has_lapsed_ = false;            // it holds nothing back until its flights have ended
  std::uint32_t sweeps_unvisited_ = 0;
  std::uint64_t seems_over_at_ = 0;
  std::int64_t seems_over_since_ = 0;
  std::atomic<std::uint64_t> held_dispatches_{0};  // its further share of `waiting_dispatches`
};

[[gnu::always_inline]] inline void ShadowedQueue::hand_over(const Layer& below,
                                                            std::uint64_t end) noexcept {
  if (in_device_memory_) __builtin_ia32_sfence();
  if (mode() != Mode::kShadowing) return;
  launches.forget_below(end);
  tell_gpu(below, end);
}

[[gnu::always_inline]] inline void ShadowedQueue::tell_gpu(const Layer& below,
                                                           std::uint64_t end) noexcept {
  published_.store(end, std::memory_order_relaxed);
  below.store(&ring, end);
  // Never the application's value: a doorbell past the write index hangs the GPU.
  if (end > 0) below.ring(ring, end - 1);
}

[[gnu::always_inline]] inline bool ShadowedQueue::try_reserve(std::uint64_t count,
                                                              std::uint64_t& first) noexcept {
  if (mode() != Mode::kShadowing) return false;
  // The kernel's arguments are still being stored, so the clock is read meanwhile. A locked
  // instruction waits for them three times as long as a fence does.
  const std::int64_t time = LaunchSlots::time_if_wanted();
  __builtin_ia32_sfence();
  if (static_cast<std::int64_t>(count) <= 0 || !enter_if_in_step()) return false;
  first = reserved();
  reserved_.store(first + count, std::memory_order_relaxed);
  launches.write(first, first + count, time);
  completion::expect_work();
  lock.unlock();
  return true;
}

template <IndexCall kCall>
std::uint64_t ShadowedQueue::move_index(const Layer& below, std::uint64_t operand,
                                        std::uint64_t expected) {
  if (kCall == IndexCall::kAdd) __builtin_ia32_sfence();  // as in try_reserve()
  if (!enter(below)) return below.pass_on<kCall>(&ring, operand, expected);
  if (in_session_ && &below == &top()) {
    if (mode() == Mode::kPassing) start_shadowing();
    if (mode() == Mode::kShadowing) check_real_index(below);
  }
  std::uint64_t before = reserved();
  const std::uint64_t after = index_after<kCall>(before, operand, expected);
  if (mode() == Mode::kShadowing && after < published()) abandon(kMovedBack);
  if (mode() == Mode::kShadowing) {
    reserved_.store(after, std::memory_order_relaxed);
    if (after > before) {
      launches.write(before, after);
      completion::expect_work();
    }
  } else {
    before = below.pass_on<kCall>(&ring, operand, expected);
  }
  lock.unlock();
  return before;
}

}  // namespace wavespan::in_place
