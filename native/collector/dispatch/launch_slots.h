// Streams share queues, so a packet may be handed to the GPU by another thread than wrote it. The
// launching thread therefore says which launch its slots are for. The queue's lock guards this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "context/launch_context.h"
#include "support/guarded.h"

namespace wavespan {

inline constexpr Categories kDispatchCategories = category::kKernel | category::kPcSample;

class LaunchSlots {
 public:
  // The index of a packet that was never in the ring.
  static constexpr std::uint64_t kNoIndex = std::uint64_t{1} << 62;

  // Consecutive slots of the ring that one thread reserved at once.
  struct Reservation {
    std::uint64_t first_index = 0;
    std::uint64_t end_index = 0;
    Launch launch;  // of its first packet. Unless it is wanted, only the time is set, to 0

    // Whether its thread's work was to be recorded then.
    [[nodiscard]] bool is_wanted() const { return launch.time != 0; }
    [[nodiscard]] std::uint32_t ordinal_of(std::uint64_t index) const {
      return launch.ordinal != 0 ? launch.ordinal + (index - first_index) : 0;
    }
  };

  // The time of the launch that this thread is making, or 0 if that is not to be recorded.
  [[gnu::always_inline]] static std::int64_t time_if_wanted() noexcept {
    return context::wanted(kDispatchCategories) ? context::launch_time() : 0;
  }

  // On the launching thread.
  [[gnu::always_inline]] void write(std::uint64_t first_index, std::uint64_t end_index,
                                    std::int64_t time = time_if_wanted()) noexcept {
    Reservation* reserved = reservations_.data();
    if (oldest_ == end_) {  // without backlog, one entry stays in the cache
      oldest_ = 0;
      end_ = 1;
    } else if (reserved = add_to_backlog(first_index); reserved == nullptr) {
      return;
    }
    reserved->first_index = first_index;
    reserved->end_index = end_index;
    reserved->launch.time = time;
    if (time != 0) context::describe_launch(reserved->launch, time, end_index - first_index);
  }

  // A quick wanted_at(), which may also answer null for a packet that is to be recorded.
  [[nodiscard]] const Reservation* oldest_if_wanted_at(std::uint64_t index) noexcept {
    const Reservation& reserved = at(oldest_);
    const bool holds =
        oldest_ != end_ && reserved.first_index <= index && index < reserved.end_index;
    return holds && reserved.is_wanted() ? &reserved : nullptr;
  }

  // Null if the packet is not to be recorded. One in no reservation goes by the session's present
  // state, and its launch is empty. Ask in rising order. The answer lasts until the next write().
  [[nodiscard]] const Reservation* wanted_at(std::uint64_t index) noexcept {
    if (index == kNoIndex) return wanted_in(end_, index);
    forget_below(index);
    return wanted_in(oldest_, index);
  }

  // The same for a packet that still waits, so in any order.
  [[nodiscard]] const Reservation* peek_at(std::uint64_t index) noexcept {
    std::size_t place = oldest_;
    for (std::size_t end = end_; place != end;) {
      const std::size_t middle = (place + end) / 2;
      at(middle).end_index <= index ? place = middle + 1 : end = middle;
    }
    return wanted_in(place, index);
  }

  void forget_all() noexcept { oldest_ = end_; }
  void forget_below(std::uint64_t index) noexcept {
    while (oldest_ != end_ && at(oldest_).end_index <= index) ++oldest_;
  }

 private:
  Reservation& at(std::size_t place) noexcept { return reservations_[place & mask_]; }

  const Reservation* wanted_in(std::size_t place, std::uint64_t index) noexcept {
    static constexpr Reservation kUnknown;
    if (const Reservation& reserved = at(place); place != end_ && reserved.first_index <= index) {
      return reserved.is_wanted() ? &reserved : nullptr;
    }
    return context::wanted(kDispatchCategories) ? &kUnknown : nullptr;
  }

  // Null if there is no memory for it.
  [[gnu::noinline]] Reservation* add_to_backlog(std::uint64_t first_index) noexcept {
    // The application has taken a reservation back.
    while (oldest_ != end_ && at(end_ - 1).first_index >= first_index) --end_;
    return end_ - oldest_ <= mask_ || guarded([&] { grow(); }) ? &at(end_++) : nullptr;
  }

  [[gnu::cold]] void grow() {
    std::vector<Reservation> larger(2 * reservations_.size());
    for (std::size_t place = oldest_; place != end_; ++place) {
      larger[place & (larger.size() - 1)] = at(place);
    }
    reservations_ = std::move(larger);
    mask_ = reservations_.size() - 1;
  }

  std::size_t oldest_ = 0;
  std::size_t end_ = 0;
  std::size_t mask_ = 63;
  std::vector<Reservation> reservations_ = std::vector<Reservation>(mask_ + 1);
};

}  // namespace wavespan
