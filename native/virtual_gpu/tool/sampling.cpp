// Host-trap PC sampling through the runtime's hsa_ven_amd_pcs_* functions.
#include <map>
#include <vector>

#include "proof.h"

namespace {

struct Session {
  const PcSamplingExtTable* api;
  hsa_ven_amd_pcs_t handle;
  std::vector<perf_sample_hosttrap_v1_t> samples;
  size_t callbacks = 0, lost = 0;
};
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): never destroyed, as exit reads it
auto& sessions = *new std::map<unsigned, Session>;

void on_data(void* data, size_t bytes, size_t lost, hsa_ven_amd_pcs_data_copy_callback_t copy,
             void* copy_data) {
  Session& session = *static_cast<Session*>(data);
  size_t had = session.samples.size();
  session.samples.resize(had + bytes / sizeof session.samples[0]);
  MUST(copy(copy_data, bytes, session.samples.data() + had));
  session.callbacks++;
  session.lost += lost;
}

}  // namespace

void start_sampling(const PcSamplingExtTable* api, hsa_agent_t gpu, size_t interval_us) {
  Session& session = sessions[gpu_number(gpu)];
  if (session.api) return;
  session.api = api;
  size_t buffer_bytes = setting("PROOF_PCS_KB", 64) << 10;
  hsa_ven_amd_pcs_configuration_t offer;
  MUST(api->hsa_ven_amd_pcs_iterate_configuration_fn(
      gpu,
      [](const hsa_ven_amd_pcs_configuration_t* found, void* out) {
        *static_cast<hsa_ven_amd_pcs_configuration_t*>(out) = *found;
        return HSA_STATUS_INFO_BREAK;
      },
      &offer));
  MUST(api->hsa_ven_amd_pcs_create_fn(gpu, offer.method, offer.units, interval_us, 0, buffer_bytes,
                                      on_data, &session, &session.handle));
  MUST(api->hsa_ven_amd_pcs_start_fn(session.handle));
}

void stop_sampling(FILE* out) {
  for (auto& [gpu, session] : sessions) {
    MUST(session.api->hsa_ven_amd_pcs_stop_fn(session.handle));
    MUST(session.api->hsa_ven_amd_pcs_flush_fn(session.handle));
    MUST(session.api->hsa_ven_amd_pcs_destroy_fn(session.handle));
    fprintf(out,
            R"({"kind":"session","gpu":%u,"callbacks":%zu,"lost":%zu})"
            "\n",
            gpu, session.callbacks, session.lost);
    for (const auto& s : session.samples)
      fprintf(out,
              R"({"kind":"sample","gpu":%u,"pc":%lu,"time":%lu,"doorbell":%lu,"slot":%lu})"
              "\n",
              gpu, s.pc, s.timestamp, s.correlation_id >> 32, s.correlation_id & UINT32_MAX);
  }
  sessions.clear();
}
