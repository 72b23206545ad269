// A HIP program shaped like a small language model answering requests on up to two GPUs.
// Each request uploads weights while the prompt runs kernel by kernel, then replays a graph for
// every token. Usage: llm kernels.hip
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include "hip_api.h"
#include "vgpu.h"

extern "C" {
int hipModuleLoadData(HipHandle* module, const void* image);
int hiprtcCreateProgram(HipHandle*, const char* source, const char* name, int header_count,
                        const char** headers, const char** header_names);
int hiprtcAddNameExpression(HipHandle, const char* expression);
int hiprtcCompileProgram(HipHandle, int option_count, const char** options);
int hiprtcGetLoweredName(HipHandle, const char* expression, const char** symbol);
int hiprtcGetCodeSize(HipHandle, size_t*);
int hiprtcGetCode(HipHandle, char*);
// Weak, so that the program needs no ROCTx library: a tracer brings them.
__attribute__((weak)) int roctxRangePushA(const char* text);
__attribute__((weak)) int roctxRangePop();
}

#define CHECK(call) check((call), #call)

namespace {

constexpr int kRequests = 3, kLayers = 8, kTokens = 12;
constexpr unsigned kBlockSize = 256, kPromptBlocks = 2048, kTokenBlocks = 64;
constexpr size_t kActivationBytes = sizeof(float) * kPromptBlocks * kBlockSize;
constexpr size_t kWeightBytes = 8 << 20;

struct Kernel {
  const char* expression;
  unsigned prompt_us, token_us;  // on the virtual GPU
};
enum { kNorm, kProject, kAttend, kExpand, kActivate, kStoreCache, kKernelCount };
constexpr Kernel kKernels[kKernelCount] = {
    {"llm::rms_norm<float>", 210, 25},
    {"llm::gemm<float, 1024>", 1500, 130},
    {"llm::flash_attention<float, 128>", 2300, 170},
    {"llm::gemm<float, 4096>", 3400, 290},
    {"llm::silu_and_mul<float>", 380, 35},
    {"llm::store_kv_cache<float>", 900, 0},
};

void check(int status, const char* call) {
  if (status == 0) return;
  fprintf(stderr, "%s failed with status %d\n", call, status);
  _Exit(1);
}

// Names a stretch of the timeline, and the kernels launched in it.
class Range {
 public:
  explicit Range(const std::string& text) {
    if (roctxRangePushA != nullptr) roctxRangePushA(text.c_str());
  }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() {
    if (roctxRangePop != nullptr) roctxRangePop();
  }
};

struct Code {
  std::vector<char> image;
  const char* symbols[kKernelCount];
};

// Compiles for the first GPU.
Code compile(const char* path) {
  const Range range("compile the kernels");
  std::ifstream file(path);
  std::string source(std::istreambuf_iterator<char>(file), {});
  HipHandle program;
  CHECK(hiprtcCreateProgram(&program, source.c_str(), "kernels.hip", 0, nullptr, nullptr));
  for (const Kernel& kernel : kKernels) CHECK(hiprtcAddNameExpression(program, kernel.expression));
  const char* options[] = {"-O2", "-gline-tables-only"};
  CHECK(hiprtcCompileProgram(program, std::size(options), options));

  Code code;
  size_t bytes;
  CHECK(hiprtcGetCodeSize(program, &bytes));
  code.image.resize(bytes);
  CHECK(hiprtcGetCode(program, code.image.data()));
  for (int i = 0; i < kKernelCount; i++)
    CHECK(hiprtcGetLoweredName(program, kKernels[i].expression, &code.symbols[i]));
  return code;
}

// One GPU's copy of the model.
class Replica {
 public:
  Replica(int device, HipHandle module, const Code& code) : device_(device) {
    for (int i = 0; i < kKernelCount; i++)
      CHECK(hipModuleGetFunction(&functions_[i], module, code.symbols[i]));
    for (HipHandle* stream : {&compute_, &caching_, &upload_}) CHECK(hipStreamCreate(stream));
    for (HipHandle* event : {&uploaded_, &projected_}) CHECK(hipEventCreate(event));
    for (void** buffer : {&in_, &out_, &cache_}) {
      CHECK(hipMalloc(buffer, kActivationBytes));
      CHECK(hipMemset(*buffer, 0, kActivationBytes));
    }
    CHECK(hipMalloc(&weights_, kWeightBytes));
    CHECK(hipHostMalloc(&host_, kWeightBytes, 0));

    HipHandle graph;
    CHECK(hipStreamBeginCapture(compute_, 0));
    for (int layer = 0; layer < kLayers; layer++) run_layer(false);
    CHECK(hipStreamEndCapture(compute_, &graph));
    CHECK(hipGraphInstantiate(&token_graph_, graph, nullptr, nullptr, 0));
  }

  void serve() {
    pthread_setname_np(pthread_self(), ("replica " + std::to_string(device_)).c_str());
    CHECK(hipSetDevice(device_));
    for (int request = 0; request < kRequests; request++) {
      const Range range("request " + std::to_string(request + 1));
      read_prompt();
      for (int token = 0; token < kTokens - 3 * ((request + device_) % 2); token++) write_token();
    }
    CHECK(hipDeviceSynchronize());
  }

 private:
  void read_prompt() {
    const Range range("prompt");
    for (int layer = 0; layer < kLayers; layer++) {
      CHECK(hipMemcpyAsync(weights_, host_, kWeightBytes, kHostToDevice, upload_));
      CHECK(hipEventRecord(uploaded_, upload_));
      CHECK(hipStreamWaitEvent(compute_, uploaded_, 0));
      run_layer(true);
    }
    CHECK(hipStreamSynchronize(compute_));
  }

  void write_token() {
    const Range range("token");
    CHECK(hipGraphLaunch(token_graph_, compute_));
    CHECK(hipMemcpyAsync(host_, out_, kActivationBytes / 8, kDeviceToHost, compute_));
    CHECK(hipStreamSynchronize(compute_));
  }

  void run_layer(bool prompt) {
    for (int kernel : {kNorm, kProject}) launch(kernel, prompt, compute_, out_);
    if (prompt) {  // the cache is filled beside the attention
      CHECK(hipEventRecord(projected_, compute_));
      CHECK(hipStreamWaitEvent(caching_, projected_, 0));
      launch(kStoreCache, prompt, caching_, cache_);
    }
    for (int kernel : {kAttend, kNorm, kExpand, kActivate, kProject})
      launch(kernel, prompt, compute_, out_);
  }

  void launch(int kernel, bool prompt, HipHandle stream, void* out) {
    uint64_t us = prompt ? kKernels[kernel].prompt_us : kKernels[kernel].token_us;
    uint64_t pretend = VGPU_RUN_FOR(us * (950 + launches_++ * 37 % 100));  // ns, varied by 5%
    void* arguments[] = {&pretend, &in_, &out};
    CHECK(hipModuleLaunchKernel(functions_[kernel], prompt ? kPromptBlocks : kTokenBlocks, 1, 1,
                                kBlockSize, 1, 1, 0, stream, arguments, nullptr));
  }

  int device_;
  unsigned launches_ = 0;
  HipHandle functions_[kKernelCount], token_graph_;
  HipHandle compute_, caching_, upload_, uploaded_, projected_;
  void *in_, *out_, *cache_, *weights_, *host_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s kernels.hip\n", argv[0]);
    return 2;
  }
  Code code = compile(argv[1]);
  int devices;
  CHECK(hipGetDeviceCount(&devices));
  std::vector<Replica> replicas;
  for (int device = 0; device < std::min(devices, 2); device++) {
    const Range range("load the model");
    HipHandle module;
    CHECK(hipSetDevice(device));
    int status = hipModuleLoadData(&module, code.image.data());
    if (status != 0 && device > 0) break;  // a GPU of another kind than the first
    check(status, "hipModuleLoadData");
    replicas.emplace_back(device, module, code);
  }
  std::vector<std::thread> threads;
  threads.reserve(replicas.size());
  for (Replica& replica : replicas) threads.emplace_back(&Replica::serve, &replica);
  for (std::thread& thread : threads) thread.join();
  printf("Answered %d requests on each of %zu GPUs\n", kRequests, replicas.size());
}
