#include "support/worker.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "support/clock.h"
#include "support/guarded.h"

namespace wavespan {
namespace {

constexpr std::int64_t kRetryNs = kNsPerSecond / 10;

// The high half counts the workers that ever started, and the low half those that run.
std::atomic<std::uint64_t> worker_counts{0};

timespec to_timespec(std::int64_t ns) { return {ns / kNsPerSecond, ns % kNsPerSecond}; }

}  // namespace

void* Worker::run(void* self) noexcept {
  auto& worker = *static_cast<Worker*>(self);
  worker_counts += (std::uint64_t{1} << 32) + 1;
  while (!guarded([&] { worker.body_(worker); }) && !worker.stopping()) worker.sleep(kRetryNs);
  --worker_counts;
  return nullptr;
}

Worker::Census Worker::census() noexcept {
  const std::uint64_t counts = worker_counts;
  return {static_cast<std::uint32_t>(counts), static_cast<std::uint32_t>(counts >> 32)};
}

bool Worker::start(const char* name, Body body) noexcept {
  if (started_ && (!stopping() || !stop(0))) return false;
  body_ = body;
  stopping_ = false;
  // The new thread inherits this mask, so the application's signals never land on it.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  started_ = pthread_create(&thread_, nullptr, &Worker::run, this) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (started_) {
    pthread_setname_np(thread_, name);
  } else {
    count_failure("no thread could be started");
  }
  return started_;
}

bool Worker::stop(std::int64_t timeout_ns) noexcept {
  if (!started_) return true;
  stopping_ = true;
  wake();
  const timespec deadline = to_timespec(clock_ns(CLOCK_REALTIME) + timeout_ns);
  started_ = pthread_timedjoin_np(thread_, nullptr, &deadline) != 0;
  return !started_;
}

void Worker::forget() noexcept {
  worker_counts = 0;
  started_ = false;
  stopping_ = false;
  state_ = kAwake;
}

void Worker::sleep(std::int64_t timeout_ns) noexcept {
  std::uint32_t expected = kAwake;
  if (!stopping() && state_.compare_exchange_strong(expected, kAsleep)) {
    const timespec timeout = to_timespec(timeout_ns);
    syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, kAsleep, timeout_ns < 0 ? nullptr : &timeout);
  }
  state_.exchange(kAwake);
}

void Worker::wake() noexcept {
  if (state_.exchange(kWoken) == kAsleep) syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
}

}  // namespace wavespan
