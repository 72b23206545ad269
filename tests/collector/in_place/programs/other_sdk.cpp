// Stands in for AMD's rocprofiler-sdk, which has no package here. It is an HSA tool, and also takes
// the table from other_register.cpp. A program steers it as torch.profiler would.
//
//   SDK_WAY   `intercept`, as up to ROCm 7.2: it makes every queue an intercept queue, gives each
//             dispatch a signal of its own, and passes the program's on with a barrier.
//             `interpose`, as after 7.2: while it records, it keeps a shadow write index, stores
//             the real one directly, and passes on only the doorbell. It adds 1 to a packet's
//             signal.
//   SDK_LATE  it waits for sdk_start()
//   SDK_SLOW  it lets go of signals only at sdk_stop(), as the real one does behind a long kernel
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa_api_trace.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "expect.h"

namespace {

using Packet = hsa_kernel_dispatch_packet_t;

struct Shadow {
  uint64_t reserved, submitted;
};
struct Awaited {
  hsa_signal_t signal;
  hsa_signal_value_t below;
  bool ours;
};

HsaApiTable* live;
CoreApiTable core;  // as it first saw them
AmdExtTable amd;
bool started;
std::atomic<bool> recording;
std::atomic<long> timed;
std::mutex gate;  // held while it passes a doorbell on, as the real one's is
std::mutex awaited_mutex;
auto& shadows = *new std::map<uint64_t, Shadow>;
auto& awaited = *new std::deque<Awaited>;

amd_signal_t& memory_of(hsa_signal_t signal) {
  return *reinterpret_cast<amd_signal_t*>(signal.handle);
}

uint64_t* real_index(const hsa_queue_t* queue) {
  return const_cast<uint64_t*>(&reinterpret_cast<const amd_queue_t*>(queue)->write_dispatch_id);
}

hsa_signal_t await_own(hsa_signal_value_t value) {
  hsa_signal_t signal;
  OK(amd.hsa_amd_signal_create_fn(value, 0, nullptr, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &signal));
  const std::lock_guard lock(awaited_mutex);
  awaited.push_back({signal, value, true});
  return signal;
}

bool take_finished() {
  const std::lock_guard lock(awaited_mutex);
  const auto is_running = [](const Awaited& each) {
    if (__atomic_load_n(&memory_of(each.signal).value, __ATOMIC_ACQUIRE) >= each.below) return true;
    timed += memory_of(each.signal).end_ts > memory_of(each.signal).start_ts;
    each.ours ? OK(core.hsa_signal_destroy_fn(each.signal))
              : core.hsa_signal_subtract_screlease_fn(each.signal, 1);
    return false;
  };
  awaited.erase(std::stable_partition(awaited.begin(), awaited.end(), is_running), awaited.end());
  return awaited.empty();
}

void on_packets(const void* packets, uint64_t count, uint64_t, void*,
                hsa_amd_queue_intercept_packet_writer write) {
  std::vector<Packet> out;
  for (uint64_t i = 0; i < count; i++) {
    const Packet packet = out.emplace_back(static_cast<const Packet*>(packets)[i]);
    if (!recording || (packet.header & 0xFF) != HSA_PACKET_TYPE_KERNEL_DISPATCH) continue;
    out.back().completion_signal = await_own(0);  // the real one waits for -1 too
    if (!packet.completion_signal.handle) continue;
    Packet& barrier = out.emplace_back();
    barrier.header = HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER;
    barrier.completion_signal = packet.completion_signal;
  }
  write(out.data(), out.size());
}

template <class... Arguments>
hsa_status_t create_intercept_queue(Arguments... arguments) {
  OK(amd.hsa_amd_queue_intercept_create_fn(arguments...));
  hsa_queue_t* queue = *std::get<7>(std::tuple(arguments...));
  OK(amd.hsa_amd_profiling_set_profiler_enabled_fn(queue, 1));
  return amd.hsa_amd_queue_intercept_register_fn(queue, on_packets, nullptr);
}

// With the gate.
Shadow& shadow_of(const hsa_queue_t* queue) {
  const uint64_t real = __atomic_load_n(real_index(queue), __ATOMIC_ACQUIRE);
  return shadows.try_emplace(queue->id, Shadow{real, real}).first->second;
}

uint64_t load_index(const hsa_queue_t* queue) {
  if (!recording) return core.hsa_queue_load_write_index_scacquire_fn(queue);
  const std::lock_guard lock(gate);
  return shadow_of(queue).reserved;
}

void store_index(const hsa_queue_t* queue, uint64_t index) {
  if (!recording) return core.hsa_queue_store_write_index_screlease_fn(queue, index);
  const std::lock_guard lock(gate);
  shadow_of(queue).reserved = index;
}

uint64_t add_index(const hsa_queue_t* queue, uint64_t count) {
  if (!recording) return core.hsa_queue_add_write_index_scacq_screl_fn(queue, count);
  const std::lock_guard lock(gate);
  return (shadow_of(queue).reserved += count) - count;
}

void store_signal(hsa_signal_t signal, hsa_signal_value_t value) {
  if (!recording || memory_of(signal).kind != AMD_SIGNAL_KIND_DOORBELL) {
    return core.hsa_signal_store_screlease_fn(signal, value);
  }
  const auto* queue = reinterpret_cast<const hsa_queue_t*>(memory_of(signal).queue_ptr);
  const std::lock_guard lock(gate);
  Shadow& shadow = shadow_of(queue);
  for (; shadow.submitted < shadow.reserved; shadow.submitted++) {
    Packet& packet = static_cast<Packet*>(queue->base_address)[shadow.submitted % queue->size];
    const uint8_t type = __atomic_load_n(&packet.header, __ATOMIC_ACQUIRE);
    if (type == HSA_PACKET_TYPE_INVALID) break;
    if (type != HSA_PACKET_TYPE_KERNEL_DISPATCH) continue;
    if (!packet.completion_signal.handle) {
      packet.completion_signal = await_own(1);
      continue;
    }
    core.hsa_signal_add_scacq_screl_fn(packet.completion_signal, 1);
    const std::lock_guard listing(awaited_mutex);
    awaited.push_back({packet.completion_signal, memory_of(packet.completion_signal).value, false});
  }
  __atomic_store_n(real_index(queue), shadow.submitted, __ATOMIC_RELEASE);
  if (shadow.submitted) core.hsa_signal_store_screlease_fn(signal, shadow.submitted - 1);
}

void install() {
  CoreApiTable& table = *live->core_;
  if (strcmp(getenv("SDK_WAY"), "intercept") == 0) {
    table.hsa_queue_create_fn = create_intercept_queue;
    return;
  }
  table.hsa_signal_store_relaxed_fn = table.hsa_signal_store_screlease_fn = store_signal;
  std::fill_n(&table.hsa_queue_load_write_index_scacquire_fn, 2, load_index);
  std::fill_n(&table.hsa_queue_store_write_index_relaxed_fn, 2, store_index);
  std::fill_n(&table.hsa_queue_add_write_index_scacq_screl_fn, 4, add_index);
}

}  // namespace

extern "C" {

void sdk_start() {
  if (std::exchange(started, true)) return;
  core = *live->core_;
  memcpy(&amd, live->amd_ext_, std::min<size_t>(sizeof amd, live->amd_ext_->version.minor_id));
  install();
  if (getenv("SDK_SLOW")) return;
  std::thread([] {
    while (usleep(100) == 0) take_finished();
  }).detach();
}

void sdk_record() {
  const std::lock_guard lock(gate);
  shadows.clear();
  recording = true;
}

void sdk_stop() {
  while (!take_finished()) usleep(100);
  recording = false;
}

// When another client joins, it writes back the table that it saved, and hooks anew.
void sdk_join() {
  *live->core_ = core;
  install();
}

void sdk_wait_until_covered() {
  while (__atomic_load_n(&live->core_->hsa_queue_add_write_index_screlease_fn, __ATOMIC_ACQUIRE) ==
         add_index) {
    usleep(1000);
  }
}

void sdk_report() { printf("{\"timed\":%ld}\n", timed.load()); }

void sdk_take(void* table) {
  live = static_cast<HsaApiTable*>(table);
  if (!getenv("SDK_LATE")) sdk_start();
}

bool OnLoad(HsaApiTable* table, uint64_t, uint64_t, const char* const*) {
  sdk_take(table);
  return true;
}
}
