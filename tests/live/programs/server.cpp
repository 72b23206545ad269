// A HIP program with the habits of a server. It takes orders on standard input, and answers each
// with the number of records that it has made: kernels, ranges and pauses. Its first line is its
// pid. Usage: server CODE_OBJECT
//
//   launch N     N kernels
//   requests N   each has a trace, a range, a stream and a kernel of its own
//   burst N      N threads at once, each with a range and a kernel
//   workers N    N forked workers, each with a range
//   long MS      one kernel of this length, for which only `wait` waits
//   helpers      threads with and without a context launch inside others' ranges
//   stray_pop    ends a range that it never began, which counts as a loss
//   pause, resume
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <functional>
#include <iostream>
#include <map>
#include <thread>
#include <vector>

#include "expect.h"
#include "hip_api.h"
#include "include/wavespan.h"

namespace {

HipHandle alpha;
HipHandle shared_stream;
std::atomic<long> made{0};
bool paused = false;

template <class Function>
Function* exported(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

void launch(HipHandle stream = shared_stream, uint64_t ns = 200, unsigned workgroups = 4) {
  uint64_t run_for = VGPU_RUN_FOR(ns);
  void* data = nullptr;
  std::array<void*, 2> arguments{&run_for, &data};
  OK(hipModuleLaunchKernel(alpha, workgroups, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr));
  if (!paused) ++made;
}

void in_range(const std::string& text, const std::function<void()>& work) {
  exported<int(const char*)>("roctxRangePushA")(text.c_str());
  work();
  exported<int()>("roctxRangePop")();
  if (!paused) ++made;
}

void in_span(long trace, long span, const std::function<void()>& work) {
  std::array<char, 64> header{};
  snprintf(header.data(), header.size(), "00-%032lx-%016lx-01", trace, span);
  OK(wavespan_set_trace_context(header.data()));
  work();
  OK(wavespan_set_trace_context(nullptr));
}

void on_new_thread(const std::function<void()>& work) { std::thread(work).join(); }

void request() {
  static long number = 0;
  ++number;
  HipHandle stream = nullptr;
  OK(hipStreamCreate(&stream));
  in_span(number, number, [&] {
    in_range("request " + std::to_string(number), [&] {
      launch(stream);
      OK(hipStreamSynchronize(stream));
    });
  });
  OK(hipStreamDestroy(stream));
}

void burst(long count) {
  pthread_barrier_t all_alive;
  pthread_barrier_init(&all_alive, nullptr, count);
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (long index = 0; index < count; ++index) {
    threads.emplace_back([&] {
      in_range("burst", [] { launch(); });
      pthread_barrier_wait(&all_alive);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void worker() {
  if (fork() == 0) {
    in_range("load", [] {});
    _exit(0);
  }
  int status = 0;
  wait(&status);
  OK(status);
  if (!paused) ++made;
}

// A kernel's grid tells the cases apart.
void helpers() {
  const auto mark = [](unsigned grid) { launch(shared_stream, 200, grid); };
  const auto help = [&](unsigned grid) { on_new_thread([&] { mark(grid); }); };
  const auto step = [](long trace, long span, const std::function<void()>& work) {
    in_span(trace, span, [&] { in_range("step", work); });
  };
  in_span(0xa, 1, [&] { help(1); });
  step(0xa, 1, [&] {
    help(2);
    in_range("inner", [&] { step(0xa, 2, [&] { help(3); }); });
    help(4);
    on_new_thread([&] { in_range("checkpoint", [&] { mark(5); }); });
    on_new_thread([&] {
      in_span(0xb, 3, [&] { mark(6); });
      mark(7);
    });
    on_new_thread([&] { step(0xb, 3, [&] { help(8); }); });
    help(9);
  });
  help(10);
}

std::function<void(long)> repeated(const std::function<void()>& work) {
  return [work](long count) {
    while (count-- > 0) work();
  };
}

}  // namespace

int main(int /*count*/, char** words) {
  HipHandle module = nullptr;
  OK(hipStreamCreate(&shared_stream));
  OK(hipModuleLoad(&module, words[1]));
  OK(hipModuleGetFunction(&alpha, module, "alpha"));
  const std::map<std::string, std::function<void(long)>> with_number{
      {"launch", repeated([] { launch(); })},
      {"requests", repeated(request)},
      {"workers", repeated(worker)},
      {"burst", burst},
      {"long", [](long ms) { launch(shared_stream, ms * 1'000'000); }},
  };
  std::cout << getpid() << std::endl;
  for (std::string order; std::cin >> order;) {
    if (long number = 0; with_number.count(order) != 0 && std::cin >> number) {
      with_number.at(order)(number);
    } else if (order == "helpers") {
      helpers();
    } else if (order == "stray_pop") {
      exported<int()>("roctxRangePop")();
    } else if (order == "pause" || order == "resume") {
      if (paused && order == "resume") ++made;
      paused = order == "pause";
      exported<void()>(paused ? "wavespan_python_pause" : "wavespan_python_resume")();
    } else if (order != "wait") {
      return 2;
    }
    if (order != "long") OK(hipStreamSynchronize(shared_stream));
    std::cout << made << std::endl;
  }
}
