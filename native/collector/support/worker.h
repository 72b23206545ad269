#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace wavespan {

// A thread of ours. It takes no signals, begins its body anew if that throws, and is never waited
// for without a bound. It has no destructor, so it can be a global that outlives static
// destruction.
class Worker {
 public:
  using Body = void (*)(Worker&);

  // `name` has at most 15 characters. False if no thread could be made or it still runs.
  bool start(const char* name, Body body) noexcept;
  // Asks the body to return and joins it. False if it is still running after the timeout.
  bool stop(std::int64_t timeout_ns) noexcept;
  // In a forked child, where the thread does not exist.
  void forget() noexcept;

  // How many workers are in their bodies. Two equal answers mean that none came or went in between.
  struct Census {
    std::uint32_t running;
    std::uint32_t ever_started;
  };
  static Census census() noexcept;

  // For the body: sleeps until wake(), stop() or the timeout (negative: none).
  void sleep(std::int64_t timeout_ns) noexcept;
  [[nodiscard]] bool stopping() const noexcept { return stopping_.load(); }

  // Ends the current or the next sleep. Makes a system call only if the thread is asleep.
  void wake() noexcept;

 private:
  enum State : std::uint8_t { kAwake, kAsleep, kWoken };
  static void* run(void* self) noexcept;

  pthread_t thread_{};
  Body body_ = nullptr;
  bool started_ = false;
  std::atomic<bool> stopping_{false};
  std::atomic<std::uint32_t> state_{kAwake};  // a futex word
};

}  // namespace wavespan
