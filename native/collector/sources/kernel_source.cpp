#include "sources/kernel_source.h"

#include <atomic>
#include <stdexcept>
#include <string>

#include "capture/capture.h"
#include "hsa/release.h"
#include "hsa/tables.h"
#include "state/request.h"
#include "state/service.h"
#include "state/switches.h"

namespace wavespan {
namespace {

constexpr const char* kDefect =
    "this HSA runtime (ROCm 7.1 or 7.2) can corrupt memory when its queues are intercepted";

std::atomic<KernelSource> chosen{KernelSource::kQueues};
bool was_asked_for = false;
bool runtime_is_defective = false;

std::string reason() {
  if (was_asked_for) return "WAVESPAN_SOURCE asks for it";
  return runtime_is_defective ? kDefect : "this HSA runtime's queues are safe to intercept";
}

class KernelSourceService final : public Service {
  void configure(const Settings& settings) override {
    const std::string source = settings.text("SOURCE");
    if (source.empty() || source == "auto") return;
    if (source != "queues" && source != "hip") {
      throw std::invalid_argument("WAVESPAN_SOURCE must be auto, queues or hip, not `" + source +
                                  "`");
    }
    if (hsa::usable() && source != name_of(chosen)) {
      throw std::invalid_argument(std::string("its kernel source was fixed at its start, as `") +
                                  name_of(chosen) + "`");
    }
  }

  void patch_runtime() override {
    const std::string source = state::environment().text("SOURCE");
    was_asked_for = source == "queues" || source == "hip";
    // From 7.1 the runtime gives a handler many packets at once, and until 7.13 it mishandles a
    // batch that wraps the ring.
    runtime_is_defective = hsa::release() == hsa::Release::k71;
    const bool from_hip = was_asked_for ? source == "hip" : runtime_is_defective;
    chosen = from_hip ? KernelSource::kHip : KernelSource::kQueues;
  }

  void gpu_started(const Settings& /*settings*/) override {
    capture::set_property("source", name_of(chosen));
    capture::set_property("source.reason", reason());
    if (!state::enabled(category::kKernel | category::kPcSample)) return;
    if (chosen == KernelSource::kHip) {
      capture::note("Kernel times come from HIP's own records, as " + reason() +
                    ". Kernels that HIP did not launch are missing.");
    } else if (runtime_is_defective) {
      capture::note(std::string("Queues were intercepted on request, although ") + kDefect + ".");
    }
  }
};

}  // namespace

Service& kernel_source_service() {
  static KernelSourceService service;
  return service;
}

KernelSource kernel_source() noexcept { return chosen.load(std::memory_order_relaxed); }

}  // namespace wavespan
