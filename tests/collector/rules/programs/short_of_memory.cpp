// The collector's own malloc() and pthread_create() fail for a while, and the program's do not.
#include <link.h>
#include <sys/wait.h>

#include <atomic>
#include <cerrno>

#include "launcher.h"
#include "scenes.h"

namespace {

uintptr_t collector_start, collector_end;
std::atomic<bool> no_memory, no_threads;
std::atomic<long> mallocs_until_failure{-1};

bool is_collector(const void* caller) {
  return uintptr_t(caller) >= collector_start && uintptr_t(caller) < collector_end;
}

int find_collector(dl_phdr_info* library, size_t, void*) {
  if (!strstr(library->dlpi_name, "libwavespan")) return 0;
  collector_start = library->dlpi_addr;
  for (int i = 0; i < library->dlpi_phnum; i++) {
    const auto& segment = library->dlpi_phdr[i];
    if (segment.p_flags & PF_X) collector_end = collector_start + segment.p_vaddr + segment.p_memsz;
  }
  return 1;
}

void launch(OneGpu& app, Queue& queue, void* args, int count) {
  for (int i = 0; i < count; i++) queue.dispatch(app.alpha, args);
  finish(queue);
}

// Of fifteen allocations and as many kernels, the first five meet the shortage.
void for_a_while(char** arguments) {
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args = app.kernarg(100);
  for (int i = 0; i < 15; i++) {
    no_memory = i < 5;
    app.allocate<char>(app.gpu, 12345);
    launch(app, queue, args, 1);
  }
}

// It prints when the shortage is over, and waits for a line.
void threads_at_the_start(char** arguments) {
  no_threads = true;
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args = app.kernarg(100);
  launch(app, queue, args, 5);
  no_threads = false;
  while (puts("launched"), getchar() == '\n') launch(app, queue, args, 1);
}

void use_everything(const char* code) {
  const auto push = reinterpret_cast<int (*)(const char*)>(dlsym(RTLD_DEFAULT, "roctxRangePushA"));
  const auto pop = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "roctxRangePop"));
  OneGpu app(code);
  Queue queue(app.gpu);
  char* device = app.allocate<char>(app.gpu, 64);
  const hsa_signal_t shared = new_signal(4);
  void* args = app.kernarg(100);
  push("a range whose text needs memory");
  for (int i = 0; i < 3; i++) queue.dispatch(app.alpha, args, shared);
  OK(hsa_amd_memory_async_copy(device, app.gpu, args, app.cpu, 64, 0, nullptr, shared));
  await(shared);
  pop();
}

// Then: the first malloc to fail, and the step. Each fails in a process of its own, which prints
// its pid, until one has made fewer.
void each_malloc(char** arguments) {
  for (long nth = atol(arguments[1]);; nth += atol(arguments[2])) {
    if (fork() == 0) {
      printf("%d %ld\n", getpid(), nth);
      mallocs_until_failure = nth;
      use_everything(arguments[0]);
      exit(mallocs_until_failure >= 0 ? 3 : 0);
    }
    int status;
    wait(&status);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 3) return;
    EXPECT(status == 0);
  }
}

}  // namespace

extern "C" void* __libc_malloc(size_t);
extern "C" void* malloc(size_t bytes) noexcept {
  const bool fails =
      is_collector(__builtin_return_address(0)) && (no_memory || mallocs_until_failure-- == 0);
  return fails ? nullptr : __libc_malloc(bytes);
}

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*body)(void*), void* data) noexcept {
  static const auto next = decltype(&pthread_create)(dlsym(RTLD_NEXT, "pthread_create"));
  if (no_threads && is_collector(__builtin_return_address(0))) return EAGAIN;
  return next(thread, attributes, body, data);
}

int main(int, char** argv) {
  dl_iterate_phdr(find_collector, nullptr);
  return play(argv, {SCENE(for_a_while), SCENE(threads_at_the_start), SCENE(each_malloc)});
}
