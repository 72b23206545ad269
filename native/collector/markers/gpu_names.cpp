#include "markers/gpu_names.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "gpu/agents.h"
#include "state/service.h"
#include "support/forever.h"
#include "support/guarded.h"
#include "support/undisturbed.h"

namespace wavespan {
namespace {

struct Names {
  std::mutex mutex;
  std::map<std::uint32_t, std::string> by_agent_id;
  std::map<int, std::string> by_hip_device;  // until the agents are known
};

// HIP numbers the GPUs in the order of its own variable, whose entries are indices or UUIDs. Asking
// HIP would initialise it.
const Agent* agent_of_hip_device(int device) {
  std::string entry = std::to_string(device);
  for (const char* variable : {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}) {
    const char* value = std::getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    const std::vector<std::string> visible =
        Settings(Settings::Values{{variable, value}}).list(variable);
    if (static_cast<std::size_t>(device) >= visible.size()) return nullptr;
    entry = visible[device];
    break;
  }
  const std::vector<Agent>& all = agents::all();
  const auto found = std::find_if(all.begin(), all.end(), [&](const Agent& agent) {
    return agent.is_gpu() &&
           (std::to_string(agent.row.index) == entry || agent.uuid.rfind(entry, 0) == 0);
  });
  return found == all.end() ? nullptr : &*found;
}

void give_name(Names& names, const Agent* agent, std::string_view name) {
  if (agent == nullptr || names.by_agent_id[agent->row.id] == name) return;
  names.by_agent_id[agent->row.id] = name;
  agents::describe(*agent, name);
}

void resolve_hip_devices(Names& names) {
  if (agents::all().empty()) return;
  for (const auto& [device, name] : names.by_hip_device) {
    give_name(names, agent_of_hip_device(device), name);
  }
  names.by_hip_device.clear();
}

class GpuNamesService final : public Service {
  void gpu_started(const Settings& /*settings*/) override {
    auto& names = forever<Names>();
    const std::lock_guard lock(names.mutex);
    for (const Agent& agent : agents::all()) {
      const auto named = names.by_agent_id.find(agent.row.id);
      if (named != names.by_agent_id.end()) agents::describe(agent, named->second);
    }
    resolve_hip_devices(names);
  }

  // Another thread may have been changing them.
  void after_fork_in_child() override { new (&forever<Names>()) Names; }
};

}  // namespace

Service& gpu_names_service() {
  static GpuNamesService service;
  return service;
}

void markers::name_agent(hsa::Agent agent, std::string_view name) noexcept {
  guarded([&] {
    auto& names = forever<Names>();
    const UndisturbedLock lock(names.mutex);
    give_name(names, agents::find(agent), name);
  });
}

void markers::name_hip_device(int device, std::string_view name) noexcept {
  guarded([&] {
    auto& names = forever<Names>();
    const UndisturbedLock lock(names.mutex);
    names.by_hip_device[device] = name;
    resolve_hip_devices(names);
  });
}

}  // namespace wavespan
