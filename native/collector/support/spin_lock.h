#pragma once

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

#include "support/clock.h"

namespace wavespan {

// For the few instructions that a launch holds a lock. It knows its holder, since a signal handler
// that calls exit() may interrupt that very thread and come back for the lock.
class SpinLock {
 public:
  bool try_lock() noexcept {
    const void* nobody = nullptr;
    return holder_.compare_exchange_strong(nobody, this_thread(), std::memory_order_acquire,
                                           std::memory_order_relaxed);
  }

  // False if this thread holds it already, or once `gives_up()`.
  template <class GivesUp>
  bool lock_unless(GivesUp gives_up) noexcept {
    return try_lock() || wait(gives_up);
  }

  // The same, giving up after a second.
  bool lock() noexcept {
    return lock_unless([deadline = std::int64_t{0}]() mutable {
      if (deadline == 0) deadline = boot_ns() + kNsPerSecond;
      return boot_ns() > deadline;
    });
  }

  void unlock() noexcept { holder_.store(nullptr, std::memory_order_release); }

  [[nodiscard]] bool held_by_this_thread() const noexcept {
    return holder_.load(std::memory_order_relaxed) == this_thread();
  }

 private:
  static const void* this_thread() noexcept {
    const void* control_block = nullptr;
    asm("mov %%fs:0, %0" : "=r"(control_block));
    return control_block;
  }

  template <class GivesUp>
  [[gnu::cold, gnu::noinline]] bool wait(GivesUp gives_up) noexcept {
    constexpr unsigned kSpins = 100;
    constexpr unsigned kYields = 200;
    if (held_by_this_thread()) return false;
    for (unsigned round = 0; holder_.load(std::memory_order_relaxed) != nullptr || !try_lock();
         ++round) {
      if (round < kSpins) {
        __builtin_ia32_pause();
      } else if (gives_up()) {
        return false;
      } else if (round < kSpins + kYields) {
        sched_yield();
      } else {
        // A holder of lower priority needs the core. Unlike nanosleep(), this cannot be cancelled.
        const timespec nap{0, 50'000};
        syscall(SYS_nanosleep, &nap, nullptr);
      }
    }
    return true;
  }

  std::atomic<const void*> holder_{nullptr};
};

}  // namespace wavespan
