// Work that comes after the collector's exit handler. Each piece is a marker, two alphas, a beta
// and a copy. Usage: late_work SCENE CODE_OBJECT
#include <atomic>
#include <thread>

#include "launcher.h"
#include "scenes.h"

namespace {

struct Worker : OneGpu {
  explicit Worker(const char* path)
      : OneGpu(path), beta(kernel_object(load(gpu, path), gpu, "beta")) {}

  void work() {
    reinterpret_cast<void (*)(const char*)>(dlsym(RTLD_DEFAULT, "roctxMarkA"))("work");
    for (const uint64_t kernel : {alpha, alpha, beta}) queue.dispatch(kernel, args);
    finish(queue);
    const hsa_signal_t done = new_signal();
    OK(hsa_amd_memory_async_copy(device, gpu, args, cpu, 64, 0, nullptr, done));
    await(done);
  }

  const uint64_t beta;
  Queue queue{gpu};
  void* const args = kernarg(100);
  char* const device = allocate<char>(gpu, 64);
};

Worker* worker;

// Once in main(), and then in an exit handler and in a library's destructor.
void in_handlers(char** arguments) {
  atexit([] { worker->work(); });
  worker = new Worker(arguments[0]);
  worker->work();
}

// An exit handler starts the runtime anew.
void in_a_new_round(char** arguments) {
  static const char* path = arguments[0];
  atexit([] { Worker(path).work(); });
  Worker(path).work();
}

// Another thread launches until the last exit handler stops it.
void on_another_thread(char** arguments) {
  static std::atomic<long> rounds;
  static std::atomic<bool> stop;
  static std::thread* thread;
  atexit([] {
    for (const long enough = rounds + 3; rounds < enough;) usleep(100);
    stop = true;
    thread->join();
  });
  thread = new std::thread([busy = new Worker(arguments[0])] {
    for (; !stop; rounds++) busy->work();
  });
  while (rounds < 3) usleep(100);
}

}  // namespace

extern "C" void plug_in_starts() {}
extern "C" void plug_in_ends() {
  if (worker) worker->work();
}

int main(int, char** argv) {
  return play(argv, {SCENE(in_handlers), SCENE(in_a_new_round), SCENE(on_another_thread)});
}
