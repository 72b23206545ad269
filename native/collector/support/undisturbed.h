#pragma once

#include <pthread.h>

#include <csignal>
#include <mutex>
#include <utility>

namespace wavespan {

// For a slow path on an application's thread. It holds off signal handlers, which may call exit()
// or ROCTx and so need our locks, and pthread_cancel, which would abort in a noexcept function.
class Undisturbed {
 public:
  Undisturbed() noexcept {
    sigset_t held;
    sigfillset(&held);
    // Blocked, a fault would end the process without the application's handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
      sigdelset(&held, fault);
    }
    pthread_sigmask(SIG_BLOCK, &held, &signals_);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  }
  Undisturbed(Undisturbed&& other) noexcept
      : signals_(other.signals_),
        cancel_state_(other.cancel_state_),
        holds_(std::exchange(other.holds_, false)) {}
  ~Undisturbed() {
    if (!holds_) return;
    pthread_setcancelstate(cancel_state_, nullptr);
    pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
  }

 private:
  sigset_t signals_{};
  int cancel_state_ = PTHREAD_CANCEL_ENABLE;
  bool holds_ = true;
};

template <class Mutex>
class UndisturbedLock : Undisturbed, public std::unique_lock<Mutex> {
 public:
  template <class... How>
  explicit UndisturbedLock(Mutex& mutex, How... how) : std::unique_lock<Mutex>(mutex, how...) {}
};

}  // namespace wavespan
