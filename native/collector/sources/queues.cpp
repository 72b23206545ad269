// Makes each queue that the application creates an intercept queue.
#include <map>
#include <memory>
#include <mutex>

#include "capture/capture.h"
#include "dispatch/completion.h"
#include "dispatch/interceptor.h"
#include "hsa/functions.h"
#include "signals/forwarding.h"
#include "sources/kernel_source.h"
#include "state/request.h"
#include "state/service.h"
#include "state/switches.h"
#include "support/forever.h"
#include "support/guarded.h"
#include "support/libraries.h"
#include "support/warn.h"

namespace wavespan {
namespace {

LossCounter untraced_queues{"queue_not_traced"};

hsa::Hook<hsa::queue_create> next_create;
hsa::Hook<hsa::queue_intercept_create> next_intercept_create;
hsa::Hook<hsa::amd_queue_create> next_amd_create;
hsa::Hook<hsa::counted_queue_acquire> next_acquire;
hsa::Hook<hsa::queue_destroy> next_destroy;
hsa::Hook<hsa::profiling_set_profiler_enabled> next_set_profiling;

bool intercepting = false;
bool earlier_tool_creates_queues = false;

// A GPU has one cooperative queue, which the runtime shares out, while a proxy assumes that it owns
// its queue. So that is wrapped once, and stays.
struct CooperativeQueues {
  std::mutex mutex;
  std::map<hsa::Agent, hsa::Queue*> by_agent;
};

// hsa_queue_create's arguments.
struct Creation {
  hsa::Agent agent;
  std::uint32_t size;
  std::uint32_t type;
  hsa::QueueErrorHandler on_error;
  void* error_data;
  std::uint32_t scratch_bytes;
  std::uint32_t lds_bytes;
  hsa::Queue** queue;

  template <class Create>
  [[nodiscard]] hsa::Status with(const Create& create) const {
    return create(agent, size, type, on_error, error_data, scratch_bytes, lds_bytes, queue);
  }
};

const Agent* traceable_gpu(hsa::Agent handle) {
  const Agent* agent = hsa::usable() ? agents::find(handle) : nullptr;
  return agent != nullptr && agent->is_gpu() ? agent : nullptr;
}

// False if it is not an intercept queue, or memory is short.
bool trace(hsa::Queue& proxy, const Agent& agent) {
  bool traced = false;
  guarded([&] {
    if (completion::find(&proxy) == nullptr) {
      auto queue = std::make_unique<TracedQueue>(proxy, agent);
      // HIP keeps each stream's kernels in order; of other programs we have yet to learn that.
      if (!loaded_library("libamdhip64").empty()) queue->in_order_streak = kStreakOfAnOrderedQueue;
      TracedQueue* added = queue.get();
      completion::add(std::move(queue));
      if (hsa::queue_intercept_register(&proxy, intercept_packets, added) != hsa::kSuccess) {
        completion::remove(&proxy);
        return;
      }
      hsa::profiling_set_profiler_enabled(&proxy, 1);
    }
    traced = true;
  });
  return traced;
}

void count_untraced_queue() {
  untraced_queues.add();
  warn_once("a queue could not be intercepted, so its kernels are missing from the trace");
}

// Whoever registers first is nearest to the hardware, and only that handler is sure to see the
// kernels' own times.
bool create_through_earlier_tool(const Creation& creation, const Agent& agent) {
  if (creation.with(next_create) != hsa::kSuccess) return false;
  if (trace(**creation.queue, agent)) {
    warn_once(
        "another HSA tool was loaded first and intercepts queues too, so kernel times may be "
        "wrong. Put libwavespan.so first in HSA_TOOLS_LIB.");
    return true;
  }
  next_destroy(*creation.queue);
  warn_once(
      "another HSA tool was loaded first and will not see queues being created. Put "
      "libwavespan.so first in HSA_TOOLS_LIB.");
  return false;
}

hsa::Status create_traced(const Creation& creation, const Agent& agent) {
  if (earlier_tool_creates_queues && create_through_earlier_tool(creation, agent)) {
    return hsa::kSuccess;
  }
  if (creation.with(next_intercept_create) == hsa::kSuccess) {
    if (!trace(**creation.queue, agent)) count_untraced_queue();
    return hsa::kSuccess;
  }
  // The application gets the answer that it would have got without us.
  const hsa::Status status = creation.with(next_create);
  if (status == hsa::kSuccess) count_untraced_queue();
  return status;
}

hsa::Status share_cooperative(const Creation& creation, const Agent& agent) {
  auto& cooperative = forever<CooperativeQueues>();
  const std::lock_guard lock(cooperative.mutex);
  hsa::Queue*& shared = cooperative.by_agent.at(agent.handle);
  if (shared == nullptr) {
    if (const hsa::Status status = create_traced(creation, agent); status != hsa::kSuccess) {
      return status;
    }
    shared = *creation.queue;
  }
  *creation.queue = shared;
  return hsa::kSuccess;
}

bool is_shared_cooperative(const hsa::Queue* queue) {
  auto& cooperative = forever<CooperativeQueues>();
  const std::lock_guard lock(cooperative.mutex);
  for (const auto& [agent, shared] : cooperative.by_agent) {
    if (shared == queue) return true;
  }
  return false;
}

template <class... Arguments>
hsa::Status create_queue(Arguments... arguments) {
  const Creation creation{arguments...};
  const Agent* agent = traceable_gpu(creation.agent);
  if (agent == nullptr || creation.queue == nullptr) return creation.with(next_create);
  return creation.type == hsa::kCooperativeQueue ? share_cooperative(creation, *agent)
                                                 : create_traced(creation, *agent);
}

// A tool that is loaded after us replaces hsa_queue_create without calling ours, and comes here.
template <class... Arguments>
hsa::Status create_intercept_queue(Arguments... arguments) {
  const Creation creation{arguments...};
  const hsa::Status status = creation.with(next_intercept_create);
  const Agent* agent = traceable_gpu(creation.agent);
  if (status == hsa::kSuccess && agent != nullptr && !trace(**creation.queue, *agent)) {
    count_untraced_queue();
  }
  return status;
}

hsa::Status destroy_queue(hsa::Queue* proxy) {
  if (!hsa::usable() || proxy == nullptr) return next_destroy(proxy);
  if (is_shared_cooperative(proxy)) return hsa::kSuccess;
  const std::unique_ptr<TracedQueue> queue = completion::remove(proxy);
  forwarding::forget_queue(*proxy);
  const hsa::Status status = next_destroy(proxy);
  if (queue) completion::collect_for_the_last_time(*queue);
  return status;
}

// There is no intercepting variant of hsa_amd_queue_create, so the request is carried out with the
// older calls. Its flags only say where the ring should lie, and a proxy ring is in host memory.
bool create_from_request(hsa::Agent agent, hsa::QueueRequest& request) {
  if (request.ring_bytes % sizeof(hsa::Packet) != 0) return false;
  const auto packets = static_cast<std::uint32_t>(request.ring_bytes / sizeof(hsa::Packet));
  hsa::Queue* queue = nullptr;
  if (create_queue(agent, packets, request.type, request.on_error, request.error_data,
                   request.scratch_bytes, std::uint32_t{UINT32_MAX}, &queue) != hsa::kSuccess) {
    return false;
  }
  if ((request.priority != hsa::kNormalPriority &&
       hsa::queue_set_priority(queue, request.priority) != hsa::kSuccess) ||
      (request.cu_mask_bits != 0 &&
       hsa::queue_cu_set_mask(queue, request.cu_mask_bits, request.cu_mask) >= hsa::kFirstError)) {
    destroy_queue(queue);
    return false;
  }
  request.queue = queue;
  return true;
}

hsa::Status create_queues(hsa::Agent agent, hsa::QueueRequest* requests, std::uint32_t count) {
  if (traceable_gpu(agent) == nullptr || requests == nullptr || count == 0) {
    return next_amd_create(agent, requests, count);
  }
  if (requests->version != 1) {  // not even its size is known
    count_untraced_queue();
    return next_amd_create(agent, requests, count);
  }
  hsa::Status first_failure = hsa::kSuccess;
  for (hsa::QueueRequest* request = requests; request != requests + count; ++request) {
    const bool runs_kernels = request->engine == hsa::kComputeEngine;
    if (runs_kernels && create_from_request(agent, *request)) continue;
    const hsa::Status status = next_amd_create(agent, request, 1);
    if (status == hsa::kSuccess && runs_kernels) count_untraced_queue();
    if (first_failure == hsa::kSuccess) first_failure = status;
  }
  return first_failure;
}

// The runtime makes these queues itself, and offers no way to intercept them.
template <class... Arguments>
hsa::Status acquire_counted_queue(Arguments... arguments) {
  const hsa::Status status = next_acquire(arguments...);
  if (status == hsa::kSuccess) count_untraced_queue();
  return status;
}

// Without profiling, the GPU writes no times.
hsa::Status set_profiling(hsa::Queue* proxy, int enabled) {
  const bool must_stay_on = enabled == 0 && hsa::usable() && completion::find(proxy) != nullptr;
  return next_set_profiling(proxy, must_stay_on ? 1 : enabled);
}

class DispatchService final : public Service {
  void patch_runtime() override {
    intercepting = state::may_need(kDispatchCategories) && kernel_source() == KernelSource::kQueues;
    if (!intercepting) return;
    auto& cooperative = forever<CooperativeQueues>().by_agent;
    cooperative.clear();
    for (const Agent& agent : agents::all()) cooperative[agent.handle] = nullptr;
    earlier_tool_creates_queues =
        hsa::replaced_by_another_tool(hsa::queue_create.table, hsa::queue_create.slot);
    LaunchNotes::patch_runtime();
    next_destroy.install(destroy_queue);
    next_set_profiling.install(set_profiling);
    next_intercept_create.install(create_intercept_queue);
    next_create.install(create_queue);
    next_amd_create.install(create_queues);
    next_acquire.install(acquire_counted_queue);
  }

  void gpu_started(const Settings& /*settings*/) override {
    if (intercepting && state::enabled(kDispatchCategories)) completion::start_sweeping();
  }

  void gpu_stopping() override {
    if (intercepting && state::enabled(kDispatchCategories)) completion::drain();
  }

  void runtime_unloading() override {
    if (intercepting) completion::shut_down();
  }
};

}  // namespace

Service& dispatch_service() {
  static DispatchService service;
  return service;
}

}  // namespace wavespan
