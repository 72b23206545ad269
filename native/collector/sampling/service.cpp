// PC sampling: starts a sampler on each chosen GPU, and keeps one thread that flushes them.
#include "state/service.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <stdexcept>
#include <string>

#include "capture/capture.h"
#include "dispatch/sampler.h"
#include "sampling/gpu_sampler.h"
#include "sources/kernel_source.h"
#include "state/switches.h"
#include "support/clock.h"
#include "support/guarded.h"
#include "support/poll.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan::sampling {
namespace {

// The runtime hands over only full buffers by itself. Flushes come faster while they fill up.
constexpr std::int64_t kLongestPeriodNs = 100'000'000;
constexpr std::int64_t kShortestPeriodNs = 2'000'000;
constexpr double kWantedFill = 0.25;
constexpr std::int64_t kPatienceNs = 5 * kNsPerSecond;

std::array<std::atomic<GpuSampler*>, 128> samplers{};  // by the GPU's number; never freed

// Calls that may never return, if a GPU hangs, are left to this thread.
Worker flusher;
std::atomic<bool> flushing{false};
std::atomic<std::uint64_t> flushes_asked{0};
std::atomic<std::uint64_t> flushes_done{0};

GpuSampler* sampler_of(const Agent& gpu) {
  if (gpu.row.index >= samplers.size()) return nullptr;
  return samplers[gpu.row.index].load(std::memory_order_acquire);
}

GpuSampler* running_on(const Agent& gpu) {
  GpuSampler* sampler = sampler_of(gpu);
  return sampler != nullptr && sampler->running() ? sampler : nullptr;
}

template <class Work>
void for_each_running(Work work) {
  for (GpuSampler* sampler : samplers) {
    if (sampler != nullptr && sampler->running()) guarded([&] { work(*sampler); });
  }
}

void stop_all() {
  for_each_running([](GpuSampler& sampler) { sampler.stop(); });
  flushing = false;
}

void keep_flushing(Worker& worker) {
  std::int64_t period = kShortestPeriodNs;
  for (worker.sleep(period); !worker.stopping(); worker.sleep(period)) {
    const std::uint64_t asked = flushes_asked;
    double fill = 0;
    for_each_running([&](GpuSampler& sampler) { fill = std::max(fill, sampler.flush()); });
    flushes_done = asked;
    const double factor = kWantedFill / std::max(fill, kWantedFill / 2);
    period =
        std::clamp(static_cast<std::int64_t>(period * factor), kShortestPeriodNs, kLongestPeriodNs);
  }
  stop_all();
}

void flush_now() {
  const std::uint64_t ticket = ++flushes_asked;
  flusher.wake();
  poll_until([&] { return !flushing || flushes_done >= ticket; }, kPatienceNs);
}

// Does `work` for each chosen GPU. Returns what it threw, as one text with each reason once.
template <class Work>
std::string refusals(const Request& request, Work work) {
  std::map<std::string, std::string> gpus_by_reason;
  for (const Agent* gpu : request.gpus()) {
    try {
      work(*gpu, plan_for(*gpu, request));
    } catch (const std::invalid_argument& reason) {
      std::string& gpus = gpus_by_reason[reason.what()];
      gpus += (gpus.empty() ? "" : ", ") + std::to_string(gpu->row.index);
    }
  }
  std::string text;
  for (const auto& [reason, gpus] : gpus_by_reason) {
    text.append(text.empty() ? "GPU " : ". GPU ").append(gpus).append(": ").append(reason);
  }
  return text;
}

void start(const Agent& gpu, const Plan& plan) {
  std::atomic<GpuSampler*>& sampler = samplers.at(gpu.row.index);
  if (sampler == nullptr) sampler = new GpuSampler;
  sampler.load()->start(gpu, plan);
  flushing = true;
  capture::set_property("pc_sampling.gpu." + std::to_string(gpu.row.index), plan.text());
}

// Returns what could not be done.
std::string start_all(const Settings& settings) {
  if (flushing) return "a GPU has not answered since the last recording";
  try {
    std::string refused = refusals(Request(settings), start);
    if (!flushing || flusher.start("wavespan-sample", keep_flushing)) return refused;
    stop_all();
    return "no thread can be started. Raise the limit on processes";
  } catch (const std::invalid_argument& reason) {
    return reason.what();
  }
}

class SamplingService final : public Service, DispatchSampler, CodeObjectListener {
  void patch_runtime() override { code_objects::listen(*this); }

  // Whoever attaches is told at once if no GPU can be sampled.
  void configure(const Settings& settings) override {
    if ((parse_categories(settings.list("TRACE")) & category::kPcSample) == 0) return;
    const Request request(settings);
    if (!hsa::usable()) return;
    bool any = false;
    const std::string refused = refusals(request, [&](const Agent&, const Plan&) { any = true; });
    if (!any) throw std::invalid_argument("there can be no PC samples. " + refused);
  }

  void gpu_started(const Settings& settings) override {
    if (!state::enabled(category::kPcSample)) return;
    dispatch_sampler = this;
    if (const std::string refused = start_all(settings); !refused.empty()) {
      warn_once("PC samples are missing. %s.", refused.c_str());
      capture::note("PC samples are missing. " + refused + ".");
    }
    if (flushing && kernel_source() != KernelSource::kQueues) {
      capture::note(
          "As kernel times come from HIP, PC samples have a kernel but no dispatch, and go on "
          "while the recording is paused.");
    }
  }

  void gpu_stopping() override {
    if (!flushing || flusher.stop(kPatienceNs)) return;
    warn_once("a GPU does not answer, so its last PC samples are missing");
    capture::note("A GPU did not answer, so its last PC samples are missing.");
  }

  // Its addresses may soon be another code object's.
  void code_object_unloading(const CodeObjectLoad& load) override {
    GpuSampler* sampler = sampler_of(*load.agent);  // one that is stopping still reads the code
    if (sampler == nullptr || !flushing) return;
    flush_now();
    sampler->code().forget(load);
  }

  void after_fork_in_child() override {
    flusher.forget();
    flushing = false;
    for (auto& sampler : samplers) sampler = nullptr;
  }

  [[nodiscard]] bool configured_on(const Agent& agent) const noexcept override {
    return running_on(agent) != nullptr;
  }

  void placed(const Agent& agent, const SampledDispatch& dispatch, hsa::Queue& hardware_queue,
              std::uint64_t index) noexcept override {
    GpuSampler* sampler = running_on(agent);
    if (sampler == nullptr || dispatch.generation != capture::generation()) return;
    guarded([&] { sampler->placed(dispatch, hardware_queue, index); });
  }

  void finished(const Agent& agent, const schema::Dispatch* dispatches,
                std::size_t count) noexcept override {
    if (GpuSampler* sampler = running_on(agent)) {
      guarded([&] { sampler->finished(dispatches, count); });
    }
  }
};

}  // namespace
}  // namespace wavespan::sampling

namespace wavespan {
Service& sampling_service() {
  static sampling::SamplingService service;
  return service;
}
}  // namespace wavespan
