// One thread starts HSA while another loads a plug-in whose constructor forks.
// Usage: forking_host racing|lazy CODE_OBJECT PLUG_IN
#include <sys/wait.h>

#include <atomic>
#include <thread>

#include "launcher.h"
#include "scenes.h"

namespace {

std::atomic<bool> is_lazy, collector_is_busy, loader_is_busy;

void mark(const char* text) {
  reinterpret_cast<void (*)(const char*)>(dlsym(RTLD_DEFAULT, "roctxMarkA"))(text);
}

void run_a_kernel(OneGpu& app) {
  Queue queue(app.gpu);
  queue.dispatch(app.alpha, app.kernarg(100));
  finish(queue);
}

void racing(char** arguments) {
  std::atomic<bool> done{false};
  std::thread loading([&] {
    for (; !done; usleep(100)) dlclose(dlopen(arguments[1], RTLD_NOW));
  });
  while (!loader_is_busy) usleep(100);
  OneGpu app(arguments[0]);
  done = true;
  loading.join();
  run_a_kernel(app);
}

void lazy(char** arguments) {
  is_lazy = true;
  std::thread loading([&] {
    while (!collector_is_busy) usleep(100);
    EXPECT(dlopen(arguments[1], RTLD_NOW));
  });
  OneGpu app(arguments[0]);
  loading.join();
  run_a_kernel(app);
}

}  // namespace

// As in a library that watches libc's functions, and looks each up on first use.
extern "C" int gethostname(char* name, size_t room) noexcept {
  if (is_lazy && !collector_is_busy.exchange(true)) {
    while (!loader_is_busy) usleep(100);
    EXPECT(dlsym(RTLD_NEXT, "gethostname"));
  }
  strncpy(name, "host", room);
  return 0;
}

extern "C" void plug_in_starts() {
  loader_is_busy = true;
  const pid_t child = fork();
  if (child == 0 && is_lazy) mark("in the child");
  if (child == 0) _exit(0);
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

extern "C" void plug_in_ends() {}

int main(int, char** argv) { return play(argv, {SCENE(racing), SCENE(lazy)}); }
