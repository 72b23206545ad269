// Copies and fills really move data. Prints the runtime's timing of each asynchronous copy.
#include <numeric>

#include "app.h"

static void copy(void* to, hsa_agent_t to_agent, void* from, hsa_agent_t from_agent, size_t bytes) {
  hsa_signal_t gate = new_signal(), done = new_signal();
  OK(hsa_amd_memory_async_copy(to, to_agent, from, from_agent, bytes, 1, &gate, done));
  usleep(2000);
  EXPECT(hsa_signal_load_scacquire(done) == 1);
  uint64_t opened = clock_ns();
  hsa_signal_store_screlease(gate, 0);
  await(done);
  hsa_amd_profiling_async_copy_time_t time;
  OK(hsa_amd_profiling_get_async_copy_time(done, &time));
  EXPECT(opened <= time.start + 1000 && time.start <= time.end && time.end <= clock_ns() + 1000);
  printf(R"({"to":%lu,"bytes":%zu,"start":%lu,"end":%lu})"
         "\n",
         uintptr_t(to), bytes, time.start, time.end);
}

int main() {
  App app;
  OK(hsa_amd_profiling_async_copy_enable(true));
  constexpr size_t kWords = 2 << 20, kBytes = 4 * kWords;
  hsa_agent_t cpu = app.cpu, gpu0 = app.gpus[0], gpu1 = app.gpus[1];
  auto *source = app.allocate<uint32_t>(cpu, kWords), *result = app.allocate<uint32_t>(cpu, kWords);
  auto *a = app.allocate<uint32_t>(gpu0, kWords), *b = app.allocate<uint32_t>(gpu0, kWords);
  auto* peer = app.allocate<uint32_t>(gpu1, kWords);
  std::iota(source, source + kWords, 1);

  copy(a, gpu0, source, cpu, kBytes);
  copy(b, gpu0, a, gpu0, kBytes);
  copy(peer, gpu1, b, gpu0, kBytes);
  copy(result, cpu, peer, gpu1, kBytes);
  EXPECT(!memcmp(source, result, kBytes));

  std::vector<char> pageable(1001);
  OK(hsa_memory_copy(pageable.data(), reinterpret_cast<char*>(a) + 3, pageable.size()));
  EXPECT(!memcmp(pageable.data(), reinterpret_cast<char*>(source) + 3, pageable.size()));

  OK(hsa_amd_memory_fill(a, 0xabcd1234, 1000));
  OK(hsa_memory_copy(result, a, 4 * 1001));
  EXPECT(result[0] == 0xabcd1234 && result[999] == 0xabcd1234 && result[1000] == source[1000]);

  // Two words by three rows, from word 1 of row 1 of a table that is 16 words wide.
  hsa_pitched_ptr_t from = {b, 64, 1024}, to = {result, 8, 24};
  hsa_dim3_t from_corner = {4, 1, 0}, origin = {0, 0, 0}, size = {8, 3, 1};
  hsa_signal_t done = new_signal();
  OK(hsa_amd_memory_async_copy_rect(&to, &origin, &from, &from_corner, &size, gpu0, hsaDeviceToHost,
                                    0, nullptr, done));
  await(done);
  EXPECT(result[0] == source[17] && result[5] == source[50]);

  constexpr int kEnoughToWrapTheRing = 30000;
  hsa_signal_store_relaxed(done, kEnoughToWrapTheRing);
  for (int i = 0; i < kEnoughToWrapTheRing; i++)
    OK(hsa_amd_memory_async_copy(result + i, cpu, b + i, gpu0, 4, 0, nullptr, done));
  await(done);
  EXPECT(!memcmp(source, result, 4 * kEnoughToWrapTheRing));
}
