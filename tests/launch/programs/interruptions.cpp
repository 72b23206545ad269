// What an application may do to a thread while the collector is at work on it.
// Usage: interruptions SCENE CODE_OBJECT
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>
#include <utility>

#include "app.h"
#include "scenes.h"

extern "C" {
[[gnu::weak]] void roctxMarkA(const char*);
[[gnu::weak]] int roctxRangePushA(const char*);
[[gnu::weak]] int roctxRangePop();
[[gnu::weak]] void wavespan_python_resume();
void* __libc_malloc(size_t);  // NOLINT(bugprone-reserved-identifier)
}

namespace {

thread_local bool terminate_in_write = false;
thread_local int allocations = 0;

void await_success(pid_t child) {
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

// While the handler waits for the lock, its holder makes a thread's first record.
void fork_handlers(char**) {
  static std::mutex lock;
  static std::atomic<bool> held{false}, forking{false};
  pthread_atfork([] { forking = true, lock.lock(); }, [] { lock.unlock(); },
                 [] { roctxMarkA("in the child's handler"); });
  App app;
  roctxMarkA("before");
  std::thread holder([] {
    const std::lock_guard holding(lock);
    for (held = true; !forking;) usleep(100);
    roctxMarkA("under the lock");
  });
  while (!held) usleep(100);
  const pid_t child = fork();
  if (child == 0) _exit(0);
  await_success(child);
  holder.join();
}

// Not every allocator can be used around a fork: another thread may have held its lock.
void fork_allocates_nothing(char**) {
  const auto fork_on_a_new_thread = [] {
    std::thread([] {
      allocations = 0;
      const pid_t child = fork();
      if (child == 0) _exit(allocations == 0 ? 0 : 1);
      EXPECT(allocations == 0);
      await_success(child);
    }).join();
  };
  fork_on_a_new_thread();
  App app;
  fork_on_a_new_thread();
  roctxMarkA("after");
}

// A thread's first record writes its name to a file.
void exit_in_a_handler(char**) {
  roctxMarkA("before");
  signal(SIGTERM, [](int) { roctxMarkA("in the handler"), exit(0); });
  std::thread([] {
    terminate_in_write = true;
    roctxMarkA("interrupted");
  }).join();
  _exit(1);
}

void cancelled(char**) {
  roctxMarkA("before");
  const auto work = [](void*) -> void* {
    pthread_cancel(pthread_self());
    roctxRangePushA("cancelled"), roctxRangePop();
    pthread_testcancel();
    return nullptr;
  };
  pthread_t thread;
  void* result;
  EXPECT(pthread_create(&thread, nullptr, work, nullptr) == 0);
  EXPECT(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
}

// As after a failed exec.
void exit_after_vfork(char**) {
  roctxMarkA("before");
  const pid_t child = vfork();
  if (child == 0) exit(0);
  await_success(child);
  roctxMarkA("after");
}

// Like a data loader's, it leaves by _exit.
void in_a_worker(void (*work)()) {
  const pid_t child = fork();
  if (child == 0) work(), _exit(0);
  await_success(child);
}

void forked_worker(char**) {
  App app;
  in_a_worker([] { roctxRangePushA("load"), roctxRangePop(); });
}

void killed_worker(char**) {
  App app;
  in_a_worker([] { roctxRangePushA("load"); });
}

// Forked after a delay or a duration of 0.1 s.
void late_workers(char**) {
  App app;
  usleep(150'000);
  in_a_worker([] { roctxMarkA("untouched"); });
  in_a_worker([] { wavespan_python_resume(), roctxMarkA("resumed by itself"); });
  wavespan_python_resume();
  in_a_worker([] { roctxMarkA("resumed by its parent"); });
}

// For a recording from 0.3 s to 0.6 s, whose end then waits a second for the kernel.
void range_around_the_recording(char** code) {
  const uint64_t began = clock_ns();
  const auto sleep_until = [&](uint64_t ms) {
    while (clock_ns() < began + ms * kMs) usleep(1000);
  };
  roctxRangePushA("around");
  App app;
  Queue queue(app.gpus[0]);
  const uint64_t alpha = kernel_object(load(app.gpus[0], *code), app.gpus[0], "alpha");
  sleep_until(400);
  const hsa_signal_t done = new_signal();
  queue.dispatch(alpha, app.kernarg(700 * kMs), done);
  sleep_until(900);
  roctxMarkA("too late");
  roctxRangePop();
  await(done);
}

void thread_per_request(char**) {
  for (int i = 0; i < 3000; i++) std::thread(roctxMarkA, "request").join();
}

// The kernel gives all eventfds one inode. The runtime has one too, which is newer than ours.
void reused_eventfd(char**) {
  int number = INT32_MAX;
  {
    App app;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code closed_meanwhile;
      if (std::filesystem::read_symlink(entry, closed_meanwhile) != "anon_inode:[eventfd]")
        continue;
      number = std::min(number, std::stoi(entry.path().filename()));
    }
    EXPECT(dup2(eventfd(0, EFD_NONBLOCK), number) >= 0);
  }
  eventfd_t value;
  EXPECT(eventfd_read(number, &value) < 0 && errno == EAGAIN);
}

}  // namespace

extern "C" ssize_t write(int descriptor, const void* bytes, size_t size) {
  if (std::exchange(terminate_in_write, false)) raise(SIGTERM);
  return syscall(SYS_write, descriptor, bytes, size);
}

extern "C" void* malloc(size_t size) {
  ++allocations;
  return __libc_malloc(size);
}

int main(int, char** argv) {
  return play(argv,
              {SCENE(fork_handlers), SCENE(exit_in_a_handler), SCENE(cancelled),
               SCENE(exit_after_vfork), SCENE(forked_worker), SCENE(killed_worker),
               SCENE(late_workers), SCENE(range_around_the_recording), SCENE(thread_per_request),
               SCENE(reused_eventfd), SCENE(fork_allocates_nothing)});
}
