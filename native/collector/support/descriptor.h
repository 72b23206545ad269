#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

namespace wavespan {

// A descriptor of ours, in a process that may close descriptors which it did not open and then
// reuse their numbers. It has no destructor, so it can be a global that outlives static
// destruction.
class Descriptor {
 public:
  // False if `number` is negative, as from a failed call.
  bool adopt(int number) noexcept {
    struct stat status{};
    if (number < 0 || fstat(number, &status) != 0) return false;
    // All eventfds, epolls and driver streams share one inode. Without O_ASYNC this is a mere tag.
    fcntl(number, F_SETSIG, SIGRTMAX - 1);
    tag_ = fcntl(number, F_GETSIG);
    device_ = status.st_dev;
    inode_ = status.st_ino;
    number_ = number;
    return true;
  }

  // -1 if it is closed, or if the number now belongs to the application.
  [[nodiscard]] int get() const noexcept {
    const int number = number_;
    struct stat status{};
    const bool ours = number >= 0 && fstat(number, &status) == 0 && status.st_dev == device_ &&
                      status.st_ino == inode_ && fcntl(number, F_GETSIG) == tag_;
    return ours ? number : -1;
  }

  void close() noexcept {
    const int number = get();
    number_ = -1;
    if (number >= 0) ::close(number);
  }

 private:
  std::atomic<int> number_{-1};
  std::atomic<dev_t> device_{0};
  std::atomic<ino_t> inode_{0};
  std::atomic<int> tag_{0};
};

}  // namespace wavespan
