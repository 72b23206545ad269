// Intercepts queues and times their kernels, collecting completions in one of two ways.
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "proof.h"

CoreApiTable core;
AmdExtTable amd;

namespace {

enum class Mode { kPassthrough, kHandler, kPool };
constexpr uint64_t kPoolSize = 8192;

struct TracedQueue;

struct Record {
  TracedQueue* queue;
  hsa_signal_t signal;
  uint64_t kernel_object, hardware_index;
  uint32_t grid_x;
  hsa_amd_profiling_dispatch_time_t time;
};

// The runtime serialises one queue's intercept calls, so the pool has a single producer.
struct TracedQueue {
  hsa_agent_t agent;
  uint64_t id, slots, doorbell;
  unsigned gpu;
  std::vector<Record> pool;
  alignas(64) std::atomic<uint64_t> submitted{0};
  alignas(64) std::atomic<uint64_t> collected{0};
};

struct Tool {
  Mode mode;
  size_t sampling_us;
  const PcSamplingExtTable* sampling_api;
  std::mutex lock;
  std::deque<TracedQueue> queues;
  std::deque<Record> records;
  std::map<uint64_t, std::string> names;
  std::thread collector;
  std::atomic<bool> stopping{false};
}* tool;

void keep(Record& record) {  // with the lock held
  MUST(
      amd.hsa_amd_profiling_get_dispatch_time_fn(record.queue->agent, record.signal, &record.time));
  tool->records.push_back(record);
  record.queue->collected.fetch_add(1, std::memory_order_release);
}

// Handler mode: a new signal and a handler on the runtime's thread for every dispatch.
bool on_completion(hsa_signal_value_t, void* argument) {
  Record* record = static_cast<Record*>(argument);
  std::lock_guard guard(tool->lock);
  keep(*record);
  MUST(core.hsa_signal_destroy_fn(record->signal));
  delete record;
  return false;
}

// Pool mode: a ring of signals that raise no interrupt, swept once a millisecond.
void sweep_pools() {
  for (; !tool->stopping; usleep(1000)) {
    std::lock_guard guard(tool->lock);
    for (TracedQueue& queue : tool->queues) {
      for (uint64_t end = queue.submitted.load(std::memory_order_acquire); queue.collected < end;) {
        Record& record = queue.pool[queue.collected % kPoolSize];
        if (core.hsa_signal_load_scacquire_fn(record.signal) > 0) break;
        keep(record);
        core.hsa_signal_silent_store_relaxed_fn(record.signal, 1);
      }
    }
  }
}

Record* new_record(TracedQueue& queue) {
  if (tool->mode == Mode::kHandler) {
    Record* record = new Record{};
    MUST(core.hsa_signal_create_fn(1, 0, nullptr, &record->signal));
    return record;
  }
  uint64_t index = queue.submitted.load(std::memory_order_relaxed);
  while (index - queue.collected.load(std::memory_order_acquire) >= kPoolSize - 1) sched_yield();
  Record* record = &queue.pool[index % kPoolSize];
  if (!record->signal.handle)
    MUST(amd.hsa_amd_signal_create_fn(1, 0, nullptr, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &record->signal));
  return record;
}

// PC samples name a slot of the hardware ring, which added packets shift against the program's.
// A marker packet reports where the packet after it lands.
amd_aql_intercept_marker_t marker_for(Record* record) {
  amd_aql_intercept_marker_t marker = {};
  marker.header = HSA_PACKET_TYPE_VENDOR_SPECIFIC;
  marker.format = AMD_AQL_FORMAT_INTERCEPT_MARKER;
  marker.user_data[0] = uintptr_t(record);
  marker.callback = [](const amd_aql_intercept_marker_t* self, hsa_queue_t*, uint64_t index) {
    reinterpret_cast<Record*>(self->user_data[0])->hardware_index = index;
  };
  return marker;
}

void on_packets(const void* packets, uint64_t count, uint64_t, void* data,
                hsa_amd_queue_intercept_packet_writer write) {
  if (tool->mode == Mode::kPassthrough) return write(packets, count);
  TracedQueue& queue = *static_cast<TracedQueue*>(data);
  union Packet {
    hsa_kernel_dispatch_packet_t dispatch;
    hsa_barrier_and_packet_t barrier;
    amd_aql_intercept_marker_t marker;
  };
  static thread_local std::vector<Packet> out;
  out.clear();
  for (auto* packet = static_cast<const Packet*>(packets); count--; packet++) {
    if ((packet->dispatch.header & 0xff) != HSA_PACKET_TYPE_KERNEL_DISPATCH) {
      out.push_back(*packet);
      continue;
    }
    Record* record = new_record(queue);
    record->queue = &queue;
    record->kernel_object = packet->dispatch.kernel_object;
    record->grid_x = packet->dispatch.grid_size_x;
    if (tool->sampling_us) out.emplace_back().marker = marker_for(record);
    out.emplace_back(*packet).dispatch.completion_signal = record->signal;
    // The GPU passes completion on to the program's signal, so the program never waits for us.
    if (hsa_signal_t theirs = packet->dispatch.completion_signal; theirs.handle) {
      uint16_t header = (packet->dispatch.header & 0xff00) | HSA_PACKET_TYPE_BARRIER_AND |
                        1 << HSA_PACKET_HEADER_BARRIER;
      out.emplace_back().barrier = {header, 0, 0, {}, 0, theirs};
    }
    queue.submitted.fetch_add(1, std::memory_order_release);
    if (tool->mode == Mode::kHandler)
      MUST(amd.hsa_amd_signal_async_handler_fn(record->signal, HSA_SIGNAL_CONDITION_LT, 1,
                                               on_completion, record));
  }
  write(out.data(),
        out.size());  // once: if the ring is full, a second write could overtake the first
}

void finish() {
  if (!tool || tool->stopping) return;
  for (TracedQueue& queue : tool->queues)
    for (int tries = 0; queue.collected < queue.submitted && tries < 5000; tries++) usleep(1000);
  tool->stopping = true;
  if (tool->collector.joinable()) tool->collector.join();

  const char* path = getenv("PROOF_OUT");
  FILE* out = fopen(path ? path : "/dev/null", "w");
  if (!out) return perror(path);
  stop_sampling(out);
  std::lock_guard guard(tool->lock);
  for (const Record& r : tool->records)
    fprintf(
        out,
        R"({"kind":"kernel","gpu":%u,"queue":%lu,"doorbell":%lu,"slot":%lu,"kernel_object":%lu,)"
        R"("name":"%s","grid_x":%u,"start":%lu,"end":%lu})"
        "\n",
        r.queue->gpu, r.queue->id, r.queue->doorbell, r.hardware_index % r.queue->slots,
        r.kernel_object, tool->names[r.kernel_object].c_str(), r.grid_x, r.time.start, r.time.end);
  fclose(out);
}

hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                          void (*on_error)(hsa_status_t, hsa_queue_t*, void*), void* data,
                          uint32_t private_bytes, uint32_t group_bytes, hsa_queue_t** out) {
  if (hsa_status_t status = amd.hsa_amd_queue_intercept_create_fn(agent, size, type, on_error, data,
                                                                  private_bytes, group_bytes, out))
    return status;
  MUST(amd.hsa_amd_profiling_set_profiler_enabled_fn(*out, 1));
  std::lock_guard guard(tool->lock);
  TracedQueue& queue = tool->queues.emplace_back();
  queue.agent = agent;
  queue.gpu = gpu_number(agent);
  queue.id = (*out)->id;
  queue.slots = (*out)->size;
  if (tool->mode == Mode::kPool) queue.pool.resize(kPoolSize);
  if (tool->sampling_us) {  // not in OnLoad: agents have no allocators yet at that point
    MUST(amd.hsa_amd_queue_get_info_fn(*out, HSA_AMD_QUEUE_INFO_DOORBELL_ID, &queue.doorbell));
    queue.doorbell = queue.doorbell / 8 % 1024;
    start_sampling(tool->sampling_api, agent, tool->sampling_us);
  }
  return amd.hsa_amd_queue_intercept_register_fn(*out, on_packets, &queue);
}

hsa_status_t remember_name(hsa_executable_t, hsa_executable_symbol_t symbol, void*) {
  auto get = [&](hsa_executable_symbol_info_t what, void* out) {
    MUST(core.hsa_executable_symbol_get_info_fn(symbol, what, out));
  };
  hsa_symbol_kind_t kind;
  get(HSA_EXECUTABLE_SYMBOL_INFO_TYPE, &kind);
  if (kind != HSA_SYMBOL_KIND_KERNEL) return HSA_STATUS_SUCCESS;
  uint64_t object;
  uint32_t length;
  get(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &object);
  get(HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH, &length);
  std::string name(length, 0);
  get(HSA_EXECUTABLE_SYMBOL_INFO_NAME, name.data());
  std::lock_guard guard(tool->lock);
  tool->names[object] = name.substr(0, name.rfind(".kd"));
  return HSA_STATUS_SUCCESS;
}

hsa_status_t freeze_executable(hsa_executable_t executable, const char* options) {
  if (hsa_status_t status = core.hsa_executable_freeze_fn(executable, options)) return status;
  return core.hsa_executable_iterate_symbols_fn(executable, remember_name, nullptr);
}

[[noreturn]] void unavailable(const char* what) {
  fprintf(stderr, "this runtime lacks %s\n", what);
  _exit(77);  // "skipped" to the test harness
}

// A table's minor_id is its size, which differs between releases.
template <class Table>
void save(Table& copy, const Table* live) {
  memcpy(&copy, live, Min(sizeof copy, live->version.minor_id));
}

}  // namespace

extern "C" bool OnLoad(HsaApiTable* api, uint64_t, uint64_t, const char* const*) {
  if (api->amd_ext_->version.major_id != HSA_AMD_EXT_API_TABLE_MAJOR_VERSION)
    unavailable("the expected function table");
  if (getenv("PROOF_PCS_US") && api->version.minor_id <= offsetof(HsaApiTable, pc_sampling_ext_))
    unavailable("PC sampling");
  save(core, api->core_);
  save(amd, api->amd_ext_);
  std::string mode = getenv("PROOF_MODE") ? getenv("PROOF_MODE") : "pool";
  tool = new Tool;
  tool->mode = mode == "passthrough" ? Mode::kPassthrough
               : mode == "handler"   ? Mode::kHandler
                                     : Mode::kPool;
  tool->sampling_us = setting("PROOF_PCS_US", 0);
  tool->sampling_api = tool->sampling_us ? api->pc_sampling_ext_ : nullptr;
  if (tool->mode == Mode::kPool) tool->collector = std::thread(sweep_pools);
  api->core_->hsa_queue_create_fn = create_queue;
  api->core_->hsa_executable_freeze_fn = freeze_executable;
  atexit(finish);  // OnUnload only runs if the program shuts the runtime down
  return true;
}

extern "C" void OnUnload() { finish(); }
