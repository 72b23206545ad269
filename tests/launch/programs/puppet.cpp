// An HSA program that takes orders on standard input, and answers each with the number of kernels
// that it has finished so far. Its first line is its pid. Usage: puppet CODE_OBJECT
//
//   launch N    N alpha kernels on its first queue
//   grow N      loads the code again, and runs N beta kernels on a new queue of the last GPU
//   threads N   eight threads run N kernels each
//   busy, calm  eight threads launch from the one until the other
//   fork        forks a child that exits at once
//   idle_child  forks a child that only sleeps
//   close_all   closes every socket, and reuses their numbers
//   exit, segv  ends without any clean-up
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <deque>
#include <iostream>
#include <thread>

#include "app.h"

namespace {

constexpr int kThreads = 8;
constexpr long kBurst = 1000;
std::atomic<long> finished{0};

void run(Queue& queue, uint64_t kernel, void* args, long count) {
  const hsa_signal_t done = new_signal();
  for (long left = count; left > 0; left -= kBurst) {
    hsa_signal_store_relaxed(done, 1);
    for (long i = std::min(left, kBurst); i > 0; i--) {
      queue.dispatch(kernel, args, i == 1 ? done : hsa_signal_t{});
    }
    await(done);
  }
  OK(hsa_signal_destroy(done));
  finished += count;
}

void reuse_socket_numbers() {
  for (int number = 3; number < 256; number++) {
    struct stat status;
    if (fstat(number, &status) == 0 && S_ISSOCK(status.st_mode)) dup2(STDIN_FILENO, number);
  }
}

}  // namespace

int main(int, char** argv) {
  App app;
  const hsa_agent_t gpu = app.gpus.front();
  const uint64_t alpha = kernel_object(load(gpu, argv[1]), gpu, "alpha");
  void* args = app.kernarg(100);
  std::deque<Queue> queues;
  for (int i = 0; i < kThreads / 2; i++) queues.emplace_back(gpu);
  std::vector<std::thread> threads;
  std::atomic<bool> busy{false};
  const auto spawn = [&](auto work) {
    for (int i = 0; i < kThreads; i++) threads.emplace_back(work, std::ref(queues[i / 2]));
  };

  std::cout << getpid() << std::endl;
  long count = 0;
  for (std::string order; std::cin >> order;) {
    if (order == "launch" && std::cin >> count) {
      run(queues.front(), alpha, args, count);
    } else if (order == "grow" && std::cin >> count) {
      const hsa_agent_t last = app.gpus.back();
      run(queues.emplace_back(last), kernel_object(load(last, argv[1]), last, "beta"), args, count);
    } else if (order == "threads" && std::cin >> count) {
      spawn([&](Queue& queue) { run(queue, alpha, args, count); });
    } else if (order == "busy") {
      busy = true;
      spawn([&](Queue& queue) {
        do run(queue, alpha, args, 20);
        while (usleep(2000), busy);
      });
    } else if (order == "calm") {
      busy = false;
    } else if (order == "fork") {
      if (fork() == 0) _exit(0);
      wait(nullptr);
    } else if (order == "idle_child") {
      if (fork() == 0) _exit(pause());
    } else if (order == "close_all") {
      reuse_socket_numbers();
    } else if (order == "exit") {
      _exit(7);
    } else if (order == "segv") {
      signal(SIGSEGV, SIG_DFL);  // a sanitizer has a handler
      raise(SIGSEGV);
    } else {
      return 2;
    }
    if (!busy) {
      for (std::thread& thread : threads) thread.join();
      threads.clear();
    }
    std::cout << finished << std::endl;
  }
}
