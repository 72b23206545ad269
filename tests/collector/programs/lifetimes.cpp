// Ways for a process, its runtime or its main thread to end.
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "app.h"
#include "scenes.h"

namespace {

struct Launcher : App {
  explicit Launcher(const char* path) : code(load(gpu, path)) {}

  // Returns the last one's signal.
  hsa_signal_t launch(const char* name, int count, uint64_t ns) {
    const uint64_t kernel = kernel_object(code, gpu, name);
    void* args = kernarg(ns);
    const hsa_signal_t done = new_signal();
    for (int i = 1; i <= count; i++) {
      queue.dispatch(kernel, args, i == count ? done : hsa_signal_t{}, Queue::kInOrder, ++launched);
    }
    return done;
  }

  const hsa_agent_t gpu = gpus[0];
  const hsa_executable_t code;
  Queue queue{gpu};
  uint32_t launched = 0;
};

// Then: the kernels' length in ns, `exit` or `return`, which destroys the queue first, and how
// many.
void leave_at_once(char** arguments) {
  Launcher app(arguments[0]);
  app.launch("alpha", atoi(arguments[3]), atol(arguments[1]));
  if (strcmp(arguments[2], "exit") == 0) exit(0);
}

void hang(char** arguments) {
  Launcher app(arguments[0]);
  await(app.launch("alpha", 100, 1000));
  app.launch("beta", 1, 1000000 * kMs);
  app.launch("alpha", 3, 1000);
  printf("%lu\n", app.queue.hsa->id);
  pause();
}

// Then: how many kernels, the first of which hangs.
void hang_before_many(char** arguments) {
  Launcher app(arguments[0]);
  app.launch("alpha", atoi(arguments[1]), 1000000 * kMs);
  puts("launched");
  pause();
}

// 10,000 alphas finish, and then a beta hangs.
void hang_at_last(char** arguments) {
  Launcher app(arguments[0]);
  app.launch("alpha", 10000, 100);
  const hsa_signal_t never = app.launch("beta", 1, 1000000 * kMs);
  printf("%d\n", getpid());
  await(never);
}

// Each thread's folder in /proc, and its name.
std::map<std::string, std::string> threads() {
  std::map<std::string, std::string> names;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream(task.path() / "comm") >> names[task.path()];
  }
  return names;
}

class SweepingThread {
 public:
  SweepingThread() {
    for (const auto& [folder, name] : threads()) {
      if (name == "wavespan-sweep") folder_ = folder;
    }
    EXPECT(!folder_.empty());
  }

  bool is_asleep() const {
    std::string id, name, state;
    std::ifstream(folder_ + "/stat") >> id >> name >> state;
    return state == "S";
  }

  // How long it has waited for a core, which is the machine's doing.
  uint64_t delay_ns() const {
    uint64_t running = 0, waiting = 0;
    std::ifstream(folder_ + "/schedstat") >> running >> waiting;
    return waiting;
  }

 private:
  std::string folder_;
};

// Dies 10 ms after 10,000 kernels have finished. Then: the ms to idle before the last 50.
void killed(char** arguments) {
  Launcher app(arguments[0]);
  const SweepingThread sweeper;
  await(app.launch("alpha", 9950, 100));
  usleep(1000 * atol(arguments[1]));
  await(app.launch("alpha", 50, 100));
  const uint64_t end = clock_ns() - sweeper.delay_ns();
  while (!(sweeper.is_asleep() && clock_ns() - sweeper.delay_ns() > end + 10 * kMs)) usleep(200);
  raise(SIGKILL);
}

// The process ends when its last thread does.
void main_thread_first(char** arguments) {
  auto* app = new Launcher(arguments[0]);
  app->launch("alpha", 10, 1000);
  std::thread([app, main_thread = pthread_self()] {
    pthread_join(main_thread, nullptr);
    await(app->launch("beta", 20, 1000));
    delete app;
    VGPU(vgpu_switch_off)();
  }).detach();
  pthread_exit(nullptr);
}

// Each round runs 300 kernels. One holds the runtime twice, and one leaves a queue open.
void rounds(char** arguments) {
  for (int round = 0; round < 4; round++) {
    Launcher app(arguments[0]);
    app.launched = 300 * round;
    if (round == 1) {
      OK(hsa_init());
      OK(hsa_shut_down());
    }
    for (int i = 0; i < 3; i++) await(app.launch(round % 2 ? "beta" : "alpha", 100, 1000));
    if (round == 2) app.queue.hsa = (new Queue(app.gpu))->hsa;
  }
}

}  // namespace

int main(int, char** argv) {
  return play(argv, {SCENE(leave_at_once), SCENE(hang), SCENE(hang_before_many),
                     SCENE(hang_at_last), SCENE(killed), SCENE(main_thread_first), SCENE(rounds)});
}
