// An HSA tool that stands in for a runtime with stochastic sampling. Loaded before the collector,
// it takes host-trap samples and dresses them in gfx9's layout. What a sample says depends on its
// PC's place among each five words: three places are invalid, one stalls on a counter, and one
// issues.
#define AMD_INTERNAL_BUILD 1  // or the header looks for its neighbours in inc/
#include <hsa_api_trace.h>

namespace {

constexpr size_t kCyclesPerMicrosecond = 2048;
constexpr size_t kBufferBytes = 448 << 10;  // the real runtime clears four times as much
constexpr uint32_t kValid = 1, kIssued = 2, kError = 1 << 26, kWaitcnt = 2 << 7;
constexpr uint32_t kSnapshots[] = {0, kIssued, kValid | kError, kValid | kWaitcnt,
                                   kValid | kIssued};

PcSamplingExtTable real;

struct Client {
  hsa_ven_amd_pcs_data_ready_callback_t ready;
  void* data;
  hsa_ven_amd_pcs_data_copy_callback_t copy;
  void* source;
};

hsa_status_t offer(hsa_agent_t gpu, hsa_ven_amd_pcs_iterate_configuration_callback_t take,
                   void* data) {
  const hsa_ven_amd_pcs_configuration_t stochastic{
      HSA_VEN_AMD_PCS_METHOD_STOCHASTIC_V1, HSA_VEN_AMD_PCS_INTERVAL_UNITS_CLOCK_CYCLES, 256,
      1ull << 31, HSA_VEN_AMD_PCS_CONFIGURATION_FLAGS_INTERVAL_POWER_OF_2};
  take(&stochastic, data);
  return real.hsa_ven_amd_pcs_iterate_configuration_fn(gpu, take, data);
}

hsa_status_t copy_dressed(void* data, size_t bytes, void* destination) {
  const Client& client = *static_cast<Client*>(data);
  const hsa_status_t status = client.copy(client.source, bytes, destination);
  auto* samples = static_cast<perf_sample_snapshot_v1_t*>(destination);
  for (size_t i = 0; i < bytes / sizeof *samples; i++)
    samples[i].perf_snapshot_data = kSnapshots[samples[i].pc / 4 % 5];
  return status;
}

void on_ready(void* data, size_t bytes, size_t lost, hsa_ven_amd_pcs_data_copy_callback_t copy,
              void* source) {
  Client client = *static_cast<Client*>(data);
  client.copy = copy;
  client.source = source;
  client.ready(client.data, bytes, lost, copy_dressed, &client);
}

hsa_status_t create(hsa_agent_t gpu, hsa_ven_amd_pcs_method_kind_t method,
                    hsa_ven_amd_pcs_units_t unit, size_t interval, size_t latency, size_t,
                    hsa_ven_amd_pcs_data_ready_callback_t ready, void* data,
                    hsa_ven_amd_pcs_t* session) {
  if (method != HSA_VEN_AMD_PCS_METHOD_STOCHASTIC_V1 ||
      unit != HSA_VEN_AMD_PCS_INTERVAL_UNITS_CLOCK_CYCLES)
    return HSA_STATUS_ERROR;
  return real.hsa_ven_amd_pcs_create_fn(
      gpu, HSA_VEN_AMD_PCS_METHOD_HOSTTRAP_V1, HSA_VEN_AMD_PCS_INTERVAL_UNITS_MICRO_SECONDS,
      interval / kCyclesPerMicrosecond, latency, kBufferBytes, on_ready,
      new Client{ready, data, nullptr, nullptr}, session);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) bool OnLoad(HsaApiTable* table, uint64_t,
                                                              uint64_t, const char* const*) {
  real = *table->pc_sampling_ext_;
  table->pc_sampling_ext_->hsa_ven_amd_pcs_iterate_configuration_fn = offer;
  table->pc_sampling_ext_->hsa_ven_amd_pcs_create_fn = create;
  return true;
}
