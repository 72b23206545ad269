// An HSA tool that is loaded first. It prints the kind of each scratch notice that reaches it, and
// when a queue is destroyed it sends the notices of a runtime with alternate scratch.
#include <hsa/hsa_api_trace.h>

#include <cstdio>

namespace {

HsaApiTable* table;
decltype(hsa_queue_destroy)* next_destroy;

hsa_status_t print_kind(hsa_amd_tool_event_t event) {
  fprintf(stderr, "%d ", event.none->kind);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t destroy(hsa_queue_t* queue) {
  const auto notify = [&](hsa_amd_tool_event_kind_t kind, int flags, size_t bytes = 0) {
    const hsa_amd_event_scratch_alloc_end_t notice = {
        kind, queue, hsa_amd_event_scratch_alloc_flag_t(flags), 0, bytes, 0};
    hsa_amd_tool_event_t event;
    event.scratch_alloc_end = &notice;
    (&table->tools_->hsa_amd_tool_scratch_event_alloc_start_fn)[kind - 1](event);
  };
  constexpr int kAlternate = HSA_AMD_EVENT_SCRATCH_ALLOC_FLAG_ALT;
  notify(HSA_AMD_TOOL_EVENT_SCRATCH_ALLOC_START, 0);
  notify(HSA_AMD_TOOL_EVENT_SCRATCH_ALLOC_END, kAlternate, 100);
  notify(HSA_AMD_TOOL_EVENT_SCRATCH_ALLOC_START, 0);
  notify(HSA_AMD_TOOL_EVENT_SCRATCH_ASYNC_RECLAIM_START, kAlternate);
  notify(HSA_AMD_TOOL_EVENT_SCRATCH_ASYNC_RECLAIM_END, kAlternate);
  notify(HSA_AMD_TOOL_EVENT_SCRATCH_ALLOC_END, 0, 5000);
  notify(HSA_AMD_TOOL_EVENT_SCRATCH_ALLOC_START, 0);
  notify(HSA_AMD_TOOL_EVENT_SCRATCH_ALLOC_END, kAlternate, 200);
  return next_destroy(queue);
}

}  // namespace

extern "C" bool OnLoad(HsaApiTable* given, uint64_t, uint64_t, const char* const*) {
  table = given;
  for (int i = 0; i < 6; i++) {
    (&table->tools_->hsa_amd_tool_scratch_event_alloc_start_fn)[i] = print_kind;
  }
  next_destroy = table->core_->hsa_queue_destroy_fn;
  table->core_->hsa_queue_destroy_fn = destroy;
  return true;
}
