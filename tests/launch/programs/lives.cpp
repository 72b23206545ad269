// The ways in which processes and threads begin and end. Usage: lives SCENE CODE_OBJECT
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <functional>
#include <thread>

#include "app.h"
#include "scenes.h"

namespace {

struct Gpu {
  App app;
  hsa_agent_t agent = app.gpus.front();
  uint64_t alpha;
  void* args = app.kernarg(100);
  Queue queue{agent};

  explicit Gpu(const char* code) : alpha(kernel_object(load(agent, code), agent, "alpha")) {}

  void run(int count) {
    const hsa_signal_t done = new_signal();
    for (int left = count; left > 0; left--) {
      queue.dispatch(alpha, args, left == 1 ? done : hsa_signal_t{});
    }
    await(done);
    OK(hsa_signal_destroy(done));
  }
};

void on_threads(int count, const std::function<void()>& work) {
  std::vector<std::thread> threads;
  for (int i = 0; i < count; i++) threads.emplace_back(work);
  for (std::thread& thread : threads) thread.join();
}

int status_of(pid_t child) {
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child);
  return status;
}

void become_three(const char* code) {
  execl("/proc/self/exe", "lives", "three", code, nullptr);
  _exit(1);
}

void workers(char** code) {
  Gpu gpu(*code);
  std::atomic<bool> busy{true};
  std::thread launching([&] {
    on_threads(4, [&] {
      do gpu.run(20);
      while (usleep(2000), busy);
    });
  });
  gpu.run(1);
  pid_t idle[4];
  for (pid_t& worker : idle) {
    if ((worker = fork()) == 0) _exit(pause());
  }
  const pid_t spawned = fork();
  if (spawned == 0) become_three(*code);
  EXPECT(status_of(spawned) == 0);
  for (const pid_t worker : idle) {
    kill(worker, SIGTERM);
    EXPECT(status_of(worker) == SIGTERM);
  }
  busy = false;
  launching.join();
}

// The child runs the exit handlers that it inherited.
void child_exits(char** code) {
  Gpu gpu(*code);
  gpu.run(10);
  const pid_t child = fork();
  if (child == 0) exit(0);
  EXPECT(status_of(child) == 0);
  gpu.run(10);
}

void forks_after_shut_down(char** code) {
  Gpu(*code).run(10);
  const pid_t child = fork();
  Gpu(*code).run(child ? 10 : 3);
  if (child) EXPECT(status_of(child) == 0);
}

void execs(char** code) {
  Gpu gpu(*code);
  gpu.run(100);
  become_three(*code);
}

// A barrier keeps every kernel back until its thread has ended.
void short_threads(char** code) {
  Gpu gpu(*code);
  const hsa_signal_t gate = new_signal();
  gpu.queue.barrier(HSA_PACKET_TYPE_BARRIER_AND, gate, {}, {});
  for (int round = 0; round < 25; round++) {
    on_threads(8, [&] { gpu.queue.dispatch(gpu.alpha, gpu.args); });
  }
  hsa_signal_store_screlease(gate, 0);
  gpu.run(1);
}

void allocators(char** code) {
  Gpu gpu(*code);
  on_threads(16, [&] {
    for (int i = 0; i < 25; i++) {
      char* memory = gpu.app.allocate<char>(gpu.agent, 12'288);
      gpu.run(1);
      OK(hsa_amd_memory_pool_free(memory));
    }
  });
}

}  // namespace

// Python's workers call this too.
extern "C" void three(char** code) { Gpu(*code).run(3); }

int main(int, char** argv) {
  return play(argv, {SCENE(three), SCENE(workers), SCENE(child_exits), SCENE(forks_after_shut_down),
                     SCENE(execs), SCENE(short_threads), SCENE(allocators)});
}
