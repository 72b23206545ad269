#include "sampling/plan.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <stdexcept>

#include "support/guarded.h"

namespace wavespan::sampling {
namespace {

using pcs::Method;
using pcs::Offer;
using pcs::Unit;

constexpr std::uint64_t kDefaultMicroseconds = 1000;
constexpr std::uint64_t kDefaultCycles = std::uint64_t{1} << 20;

constexpr std::uint32_t version(std::uint32_t major, std::uint32_t minor) {
  return major << 16 | minor;
}

// The oldest sampling interface of the driver that AMD holds to be safe, by Family and then Method.
// The runtime does not check. Where AMD names no version, ours is newer than any that it names.
constexpr std::array<std::array<std::uint32_t, 2>, 4> kOldestDrivers{{
    {version(0, 1), version(1, 5)},
    {version(0, 3), version(1, 3)},
    {version(1, 2), version(1, 4)},
    {version(1, 5), version(1, 5)},
}};

std::string version_text(std::uint32_t packed) {
  return std::to_string(packed >> 16) + "." + std::to_string(packed & 0xFFFF);
}

std::string name_of(Method method) {
  return method == Method::kHostTrap ? "host_trap" : "stochastic";
}

std::string name_of(Unit unit) { return unit == Unit::kMicroseconds ? "microseconds" : "cycles"; }

// The driver gives it in answer to an empty query of the GPU's methods.
std::uint32_t driver_version(const Agent& gpu) {
  struct {
    std::uint64_t methods;
    std::uint32_t method_count, operation, gpu_id, session, flags, version;
  } query{};
  query.gpu_id = gpu.row.driver_id;
  const int driver = open("/dev/kfd", O_RDWR | O_CLOEXEC);
  int error = driver < 0 ? errno : EINTR;
  while (driver >= 0 && error == EINTR) {
    error = ioctl(driver, _IOWR('K', 0x85, query), &query) == 0 ? 0 : errno;
  }
  if (driver >= 0) close(driver);
  if (error == EBUSY) throw std::invalid_argument("a debugger is attached. Run without it");
  if (error != 0) {
    throw std::invalid_argument(
        "the driver has no PC sampling for it. Install AMD's amdgpu-dkms of ROCm 6.2 or later");
  }
  return query.version;
}

std::vector<Offer> offers_of(const Agent& gpu) {
  std::vector<Offer> offers;
  const auto add = [](const Offer* offer, void* list) {
    const bool usual = (offer->method == Method::kHostTrap && offer->unit == Unit::kMicroseconds) ||
                       (offer->method == Method::kStochastic && offer->unit == Unit::kCycles);
    if (usual) guarded([&] { static_cast<std::vector<Offer>*>(list)->push_back(*offer); });
    return hsa::kSuccess;
  };
  pcs::iterate_configuration(gpu.handle, add, &offers);
  return offers;
}

std::string offers_text(const std::vector<Offer>& offers) {
  std::string text;
  for (const Offer& offer : offers) {
    text += (text.empty() ? "" : ", or ") + name_of(offer.method) + " every " +
            std::to_string(offer.shortest_interval) + " to " +
            std::to_string(offer.longest_interval) + " " + name_of(offer.unit) +
            ((offer.flags & pcs::kPowerOfTwo) != 0 ? " (a power of two)" : "");
  }
  return text.empty() ? "no PC sampling" : text;
}

std::uint64_t interval_for(const Offer& offer, const Request& request) {
  if (request.interval != 0) return request.interval;
  const std::uint64_t usual = offer.unit == Unit::kCycles ? kDefaultCycles : kDefaultMicroseconds;
  return std::min(std::max(usual, offer.shortest_interval), offer.longest_interval);
}

bool allows(const Offer& offer, std::uint64_t interval) {
  return interval >= offer.shortest_interval && interval <= offer.longest_interval &&
         ((offer.flags & pcs::kPowerOfTwo) == 0 || (interval & (interval - 1)) == 0);
}

}  // namespace

Request::Request(const Settings& settings)
    : interval(settings.number("PC_SAMPLING_INTERVAL")),
      gpu_numbers(settings.list("PC_SAMPLING_AGENTS")) {
  const std::string name = settings.text("PC_SAMPLING_METHOD");
  if (name == name_of(Method::kStochastic)) method = Method::kStochastic;
  if (!name.empty() && name != name_of(method)) {
    throw std::invalid_argument(
        "WAVESPAN_PC_SAMPLING_METHOD must be host_trap or stochastic, not `" + name + "`");
  }
}

std::vector<const Agent*> Request::gpus() const {
  std::vector<const Agent*> chosen;
  std::vector<std::string> unknown = gpu_numbers;
  std::string present;
  for (const Agent& agent : agents::all()) {
    if (!agent.is_gpu()) continue;
    const std::string number = std::to_string(agent.row.index);
    present += (present.empty() ? "" : ", ") + number;
    const auto named = std::remove(unknown.begin(), unknown.end(), number);
    if (gpu_numbers.empty() || named != unknown.end()) chosen.push_back(&agent);
    unknown.erase(named, unknown.end());
  }
  if (!unknown.empty()) {
    throw std::invalid_argument("the process sees no GPU " + unknown.front() +
                                ". Choose --pc-sampling-agents from: " + present);
  }
  return chosen;
}

std::string Plan::text() const {
  return name_of(method) + " every " + std::to_string(interval) + " " + name_of(unit);
}

Plan plan_for(const Agent& gpu, const Request& request) {
  if (!pcs::flush.available() || !pcs::queue_get_info.available()) {
    throw std::invalid_argument("this HSA runtime has no PC sampling. Use ROCm 6.2 or later");
  }
  const std::optional<Family> family = family_of(gpu.gfx);
  if (!family) {
    throw std::invalid_argument(gpu.gfx +
                                " cannot be sampled. That takes gfx90a, gfx94x, gfx950 or gfx120x");
  }
  const std::uint32_t driver = driver_version(gpu);
  const std::vector<Offer> offers = offers_of(gpu);
  for (const Offer& offer : offers) {
    const std::uint64_t interval = interval_for(offer, request);
    if (offer.method != request.method || !allows(offer, interval)) continue;
    const std::uint32_t oldest =
        kOldestDrivers[static_cast<std::size_t>(*family)][static_cast<std::size_t>(offer.method)];
    if (driver < oldest) {
      throw std::invalid_argument("the driver's PC sampling has version " + version_text(driver) +
                                  ", and " + name_of(offer.method) + " on " + gpu.gfx +
                                  " is only safe from " + version_text(oldest) +
                                  ". Upgrade amdgpu-dkms");
    }
    return {*family, offer.method, offer.unit, interval};
  }
  const std::string interval =
      request.interval != 0 ? " with an interval of " + std::to_string(request.interval) : "";
  throw std::invalid_argument(name_of(request.method) + interval + " is not supported. " + gpu.gfx +
                              " offers " + offers_text(offers));
}

}  // namespace wavespan::sampling
