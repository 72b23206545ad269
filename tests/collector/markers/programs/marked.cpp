// marked SCENARIO CODE_OBJECT LIBRARY linked|looked_up
//
// With `linked` the ROCTx functions are found as the loader finds them for a program that links the
// library; with `looked_up`, in the library itself, as ctypes does.
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <map>
#include <thread>

#include "app.h"

namespace {

const char* code_path;
void* library;
void* scope;

template <class Function>
Function* find(const char* name) {
  return reinterpret_cast<Function*>(dlsym(scope, name));
}

void (*mark)(const char*);
int (*push)(const char*);
int (*pop)();
uint64_t (*start)(const char*);
void (*stop)(uint64_t);
int (*pause_all)(uint64_t);
int (*resume_all)(uint64_t);

struct Gpu {
  App app;
  hsa_executable_t code = load(app.gpus[0], code_path);
  uint64_t alpha = kernel_object(code, app.gpus[0], "alpha");
  uint64_t beta = kernel_object(code, app.gpus[0], "beta");
  void* arguments = app.kernarg(2000);
  Queue queue{app.gpus[0]};

  void run(uint64_t kernel, int count) {
    const hsa_signal_t done = new_signal();
    for (int left = count; left > 0; --left) {
      queue.dispatch(kernel, arguments, left == 1 ? done : hsa_signal_t{});
    }
    await(done);
  }
};

void steps() {
  Gpu gpu;
  gpu.run(gpu.beta, 1);
  for (int step = 0; step < 2; ++step) {
    EXPECT(push("step") == 0);
    gpu.run(gpu.beta, 2);
    EXPECT(push("forward") == 1);
    mark("halfway");
    gpu.run(gpu.alpha, 3);
    EXPECT(pop() == 1);
    std::thread([&] { gpu.run(gpu.beta, 1); }).join();
    EXPECT(pop() == 0);
    gpu.run(gpu.beta, 1);
  }
  // The real library numbers its ranges from 1, and cannot say how often it was called.
  const auto calls_seen = reinterpret_cast<int (*)()>(dlsym(library, "calls_seen"));
  const uint64_t id = start("handed over");
  EXPECT(id == (calls_seen ? 101 : 1));
  std::thread([&] { gpu.run(gpu.beta, 4), stop(id); }).join();
  stop(id);
  EXPECT(!calls_seen || calls_seen() == 13);
}

void early_range() {
  push("from the start");
  Gpu gpu;
  gpu.run(gpu.alpha, 3);
  EXPECT(pop() == 0);
}

void names() {
  find<int(const char*, int)>("roctxNameHipDevice")("device 0", 0);
  find<int(const char*)>("roctxNameOsThread")("a name of more than 15 bytes");
  App app;
  find<int(const char*, const void*)>("roctxNameHsaAgent")("first agent", app.gpus.data());
  find<int(const char*, const void*)>("roctxNameHipStream")("uploads", &app);
}

void late_resume() {
  push("before the GPU");
  Gpu gpu;
  push("paused throughout"), mark("paused");
  gpu.run(gpu.beta, 1000);
  pop();
  resume_all(gettid());
  gpu.run(gpu.alpha, 100);
  pause_all(0);
  gpu.run(gpu.beta, 10);
  EXPECT(pop() == 0);
  EXPECT(pop() == -1);
}

void toggling() {
  Gpu gpu;
  std::atomic<int> rounds{0};
  std::atomic<uint64_t> handed_over{0};
  std::atomic<bool> ending{false};
  std::vector<std::thread> threads(8);
  for (auto& thread : threads) {
    thread = std::thread([&] {
      Queue queue(gpu.app.gpus[0]);
      const hsa_signal_t done = new_signal();
      while (!ending) {
        push("launch");
        hsa_signal_store_relaxed(done, 1);
        queue.dispatch(gpu.alpha, gpu.arguments, done);
        if (const uint64_t id = handed_over.exchange(start("handed over"))) stop(id);
        pop();
        await(done);
        ++rounds;
      }
    });
  }
  for (int toggle = 0; toggle < 2000; ++toggle) {
    (toggle % 2 == 0 ? pause_all : resume_all)(0);
    // An odd period, so that both states see launches.
    for (const int seen = rounds; toggle % 5 == 0 && rounds == seen;) usleep(50);
  }
  ending = true;
  for (auto& thread : threads) thread.join();
  stop(handed_over);
}

// Prints the memory that is not the capture's files, in KiB, after a tenth and after all.
void distinct_texts() {
  for (int request = 1; request <= 1'000'000; ++request) {
    const std::string text = "request " + std::to_string(request);
    if (request % 2 == 0) {
      push(text.c_str()), pop();
    } else {
      stop(start(text.c_str()));
    }
    if (request == 100'000 || request == 1'000'000) {
      OK(system(("grep RssAnon /proc/" + std::to_string(getpid()) + "/status").c_str()));
    }
  }
}

void misuse() {
  mark(nullptr);
  push(std::string(20'000, 'x').c_str()), pop();
  std::thread([] { push("left by its thread"); }).join();
  std::thread([] {
    for (int depth = 0; depth < 16'400; ++depth) EXPECT(push("deep") == depth);
    for (int depth = 16'399; depth >= 0; --depth) EXPECT(pop() == depth);
  }).join();
  push("open at the kill");
  if (fork() == 0) {
    EXPECT(pop() == 0);
    push("in the child"), pop();
    exit(0);
  }
  int status = 0;
  EXPECT(wait(&status) > 0 && status == 0);
  raise(SIGKILL);
}

}  // namespace

int main(int /*count*/, char** words) {
  const bool linked = std::string(words[4]) == "linked";
  code_path = words[2];
  library = dlopen(words[3], RTLD_NOW | (linked ? RTLD_GLOBAL : RTLD_LOCAL));
  EXPECT(library != nullptr);
  scope = linked ? RTLD_DEFAULT : library;
  mark = find<void(const char*)>("roctxMarkA");
  push = find<int(const char*)>("roctxRangePushA");
  pop = find<int()>("roctxRangePop");
  start = find<uint64_t(const char*)>("roctxRangeStartA");
  stop = find<void(uint64_t)>("roctxRangeStop");
  pause_all = find<int(uint64_t)>("roctxProfilerPause");
  resume_all = find<int(uint64_t)>("roctxProfilerResume");
  const std::map<std::string, void (*)()> scenarios{{"steps", steps},
                                                    {"names", names},
                                                    {"late_resume", late_resume},
                                                    {"toggling", toggling},
                                                    {"misuse", misuse},
                                                    {"distinct_texts", distinct_texts},
                                                    {"early_range", early_range}};
  scenarios.at(words[1])();
}
