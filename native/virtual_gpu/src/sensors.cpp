// A GPU's sensors, as files under its PCI address. Each is made up when it is opened.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <string>

#include "driver.h"
#include "engine.h"

namespace vgpu::sensors {
namespace {

struct Load {
  std::mutex lock;
  struct {
    uint64_t time_ns = now_ns(), busy_ns = 0, percent = 0;
  } gpus[kMaxGpus];
};

// Over the time since it was last worked out, which is at least 10 ms ago.
uint64_t busy_percent(unsigned gpu) {
  Load& load = per_process<Load>();
  std::lock_guard guard(load.lock);
  auto& last = load.gpus[gpu];
  const uint64_t now = now_ns(), busy = engine::busy_ns(gpu);
  if (now - last.time_ns >= 10000000)
    last = {now, busy, std::min<uint64_t>(100 * (busy - last.busy_ns) / (now - last.time_ns), 100)};
  return last.percent;
}

// In the driver's units: percent, bytes, microwatts, millidegrees and hertz.
struct Reading {
  uint64_t idle, per_busy_percent;
};

const std::map<std::string, Reading>& readings() {
  static const auto* table = new std::map<std::string, Reading>{
      {"gpu_busy_percent", {0, 1}},
      {"mem_busy_percent", {2, 0}},
      {"mem_info_vram_used", {}},
      {"mem_info_vram_total", {kVramBytes, 0}},
      {"mem_info_gtt_used", {16 << 20, 0}},
      {"mem_info_gtt_total", {32ull << 30, 0}},
      {"power1_average", {42000000, 2500000}},
      {"power1_cap", {300000000, 0}},
      {"temp1_input", {35000, 200}},
      {"temp2_input", {38000, 400}},
      {"temp3_input", {41000, 100}},
      {"freq1_input", {800000000, 9000000}},
      {"freq2_input", {1600000000, 0}},
  };
  return *table;
}

}  // namespace

int open(unsigned gpu, const std::string& name) {
  const auto reading = readings().find(name);
  if (reading == readings().end()) return -1;
  const uint64_t value =
      name == "mem_info_vram_used"
          ? kVramBytes - memory::free_vram(gpu)
          : reading->second.idle + reading->second.per_busy_percent * busy_percent(gpu);
  truth::sensor(gpu, name, value);
  const std::string text = std::to_string(value) + "\n";
  const int file = memfd_create("vgpu-sensor", MFD_CLOEXEC);
  if (pwrite(file, text.data(), text.size(), 0) < 0) fatal("cannot make up %s: %m", name.c_str());
  return file;
}

}  // namespace vgpu::sensors
