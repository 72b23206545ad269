// A small tracer that shows the runtime's tool hooks working. Load it with HSA_TOOLS_LIB.
//   PROOF_MODE    passthrough, handler or pool
//   PROOF_OUT     file for the records, as JSON lines
//   PROOF_PCS_US  PC sampling interval; off if unset
//   PROOF_PCS_KB  size of the sample buffer
#pragma once
#include <hsa_api_trace.h>

#include <cstdio>
#include <cstdlib>

#define MUST(call)                                                     \
  do {                                                                 \
    if (hsa_status_t status = (call)) {                                \
      fprintf(stderr, "proof tool: %s returned %#x\n", #call, status); \
      abort();                                                         \
    }                                                                  \
  } while (0)

// The runtime's functions as they were before the tool replaced some.
extern CoreApiTable core;
extern AmdExtTable amd;

inline size_t setting(const char* variable, size_t fallback) {
  const char* text = getenv(variable);
  return text ? strtoul(text, nullptr, 10) : fallback;
}

inline unsigned gpu_number(hsa_agent_t agent) {
  uint32_t node;
  MUST(core.hsa_agent_get_info_fn(agent, HSA_AGENT_INFO_NODE, &node));
  return node - 1;
}

void start_sampling(const PcSamplingExtTable* api, hsa_agent_t gpu, size_t interval_us);
void stop_sampling(FILE* out);
