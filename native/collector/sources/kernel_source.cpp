#include "sources/kernel_source.h"

#include <atomic>
#include <stdexcept>
#include <string>

#include "capture/capture.h"
#include "hsa/tables.h"
#include "state/request.h"
#include "state/service.h"
#include "state/switches.h"

namespace wavespan {
namespace {

std::atomic<KernelSource> chosen{KernelSource::kQueues};
bool was_asked_for = false;

class KernelSourceService final : public Service {
  void configure(const Settings& settings) override {
    const std::string source = settings.text("SOURCE");
    if (source.empty() || source == "auto") return;
    if (source != "queues" && source != "hip") {
      throw BadSetting("SOURCE", "must be auto, queues or hip, not `" + source + "`");
    }
    if (hsa::usable() && source != name_of(chosen)) {
      throw std::invalid_argument(std::string("its kernel source was fixed at its start, as `") +
                                  name_of(chosen) + "`");
    }
  }

  void patch_runtime() override {
    const std::string source = state::environment().text("SOURCE");
    was_asked_for = source == "queues" || source == "hip";
    chosen = source == "hip" ? KernelSource::kHip : KernelSource::kQueues;
  }

  void gpu_started(const Settings& /*settings*/) override {
    capture::set_property("source", name_of(chosen));
    capture::set_property("source.reason", was_asked_for
                                               ? "WAVESPAN_SOURCE asks for it"
                                               : "queues are traced in place on every release");
    if (!state::enabled(category::kKernel | category::kPcSample)) return;
    if (chosen == KernelSource::kHip) {
      capture::note(
          "Kernel times come from HIP's own records, as WAVESPAN_SOURCE asks. Kernels that HIP did "
          "not launch are missing.");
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
