// A program beside another profiler, or beside another copy of the runtime.
#include <thread>

#include "launcher.h"
#include "scenes.h"

namespace {

constexpr uint32_t kEach = 400;

// Its last kernel has a signal, so that every packet is a dispatch.
void run_some(OneGpu& app, Queue& queue, void* args, uint32_t first_grid) {
  report_thread(first_grid, kEach);
  const hsa_signal_t done = new_signal();
  for (uint32_t i = 0; i < kEach; i++) {
    queue.dispatch(app.alpha, args, i == kEach - 1 ? done : hsa_signal_t{}, Queue::kInOrder,
                   first_grid + i);
  }
  await(done);
  OK(hsa_signal_destroy(done));
}

// Then the steps: `one` or `three` threads launch, `quiet` launches without any signal and
// waits for a barrier, `renew` replaces the queue, and any other word
// is a function of other_sdk.cpp.
void steps(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args = app.kernarg(2000);
  uint32_t grid = 1;
  for (char** word = arguments + 1; *word; word++) {
    const std::string step = *word;
    std::vector<std::thread> threads;
    if (step == "one" || step == "three") {
      for (int i = step == "one" ? 1 : 3; i > 0; i--, grid += kEach) {
        threads.emplace_back(run_some, std::ref(app), std::ref(queue), args, grid);
      }
    } else if (step == "quiet") {
      for (uint32_t i = 0; i < kEach; i++)
        queue.dispatch(app.alpha, args, {}, Queue::kInOrder, grid++);
      finish(queue);
    } else if (step == "renew") {
      queue.~Queue();
      new (&queue) Queue(app.gpu);
    } else {
      reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, ("sdk_" + step).c_str()))();
    }
    for (std::thread& thread : threads) thread.join();
  }
}

// Then: the file of a second runtime, which starts and shuts down between two rounds of kernels.
void second_runtime(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args = app.kernarg(2000);
  run_some(app, queue, args, 1);
  void* second = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
  EXPECT(second != nullptr);
  for (const char* name : {"hsa_init", "hsa_shut_down"}) {
    OK(reinterpret_cast<hsa_status_t (*)()>(dlsym(second, name))());
  }
  run_some(app, queue, args, 1 + kEach);
}

}  // namespace

int main(int, char** argv) { return play(argv, {SCENE(steps), SCENE(second_runtime)}); }
