// A HIP program that copies as the orders on its standard input say. It answers first with its
// pid, and then with the orders that it has carried out.
//
//   copy FROM TO BYTES    between `device`, `pinned` and `pageable` memory, on a stream
//   guess FROM TO BYTES   the same with hipMemcpyDefault
//   batch COUNT BYTES...  from pinned memory to the device, in one call
//   fill OFFSET BYTES
//   capture, replay       the orders between them become a graph, which runs once
//   break-engine AFTER    the runtime refuses copies for an engine, but for the next AFTER
//   wait
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <unistd.h>

#include <climits>
#include <iostream>
#include <map>
#include <vector>

#include "expect.h"
#include "hip_api.h"

extern "C" int hipMemsetAsync(void*, int, size_t, HipHandle stream);

static long engine_copies_left = LONG_MAX;

// HIP's calls come here first. The runtime refuses a copy without a source.
#define NEXT(function) reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function))
static const void* unless_broken(const void* from) {
  return engine_copies_left-- > 0 ? from : nullptr;
}

hsa_status_t hsa_amd_memory_async_copy(void* to, hsa_agent_t destination, const void* from,
                                       hsa_agent_t source, size_t bytes, uint32_t count,
                                       const hsa_signal_t* after, hsa_signal_t done) {
  return NEXT(hsa_amd_memory_async_copy)(to, destination, unless_broken(from), source, bytes, count,
                                         after, done);
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void* to, hsa_agent_t destination,
                                                 const void* from, hsa_agent_t source, size_t bytes,
                                                 uint32_t count, const hsa_signal_t* after,
                                                 hsa_signal_t done, hsa_amd_sdma_engine_id_t engine,
                                                 bool force) {
  return NEXT(hsa_amd_memory_async_copy_on_engine)(to, destination, unless_broken(from), source,
                                                   bytes, count, after, done, engine, force);
}

template <class Value>
static Value next() {
  Value value;
  std::cin >> value;
  return value;
}

int main() {
  constexpr size_t kRoom = 80 << 20;
  constexpr auto kDefault = HipCopyKind(4);
  HipHandle stream, graph, runnable;
  OK(hipStreamCreate(&stream));
  std::map<std::string, char*> memory{{"pageable", static_cast<char*>(calloc(kRoom, 1))}};
  OK(hipMalloc(reinterpret_cast<void**>(&memory["device"]), kRoom));
  OK(hipHostMalloc(reinterpret_cast<void**>(&memory["pinned"]), kRoom, 0));

  std::cout << getpid() << std::endl;
  long done = 0;
  for (std::string order; std::cin >> order; std::cout << ++done << std::endl) {
    if (order == "copy" || order == "guess") {
      const auto from = next<std::string>(), to = next<std::string>();
      const auto kind = HipCopyKind((from == "device") * 2 + (to == "device"));
      OK(hipMemcpyAsync(memory.at(to) + (from == to ? kRoom / 2 : 0), memory.at(from),
                        next<size_t>(), order == "guess" ? kDefault : kind, stream));
    } else if (order == "batch") {
      std::vector<size_t> sizes(next<size_t>());
      for (size_t& size : sizes) size = next<size_t>();
      std::vector<void*> to(sizes.size(), memory["device"]), from(sizes.size(), memory["pinned"]);
      using Batch = int(void**, void**, size_t*, size_t, void*, void*, size_t, size_t*, HipHandle);
      size_t failed;
      OK(reinterpret_cast<Batch*>(dlsym(RTLD_DEFAULT, "hipMemcpyBatchAsync"))(
          to.data(), from.data(), sizes.data(), sizes.size(), nullptr, nullptr, 0, &failed,
          stream));
    } else if (order == "fill") {
      char* const first = memory["device"] + next<size_t>();
      OK(hipMemsetAsync(first, 7, next<size_t>(), stream));
    } else if (order == "capture") {
      OK(hipStreamBeginCapture(stream, 0));
    } else if (order == "replay") {
      OK(hipStreamEndCapture(stream, &graph));
      OK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
      OK(hipGraphLaunch(runnable, stream));
    } else if (order == "break-engine") {
      engine_copies_left = next<long>();
    } else {
      EXPECT(order == "wait");
      OK(hipStreamSynchronize(stream));
    }
  }
}
