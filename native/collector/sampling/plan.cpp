#include "sampling/plan.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <stdexcept>

#include "hsa/functions.h"
#include "hsa/release.h"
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

// The runtime passes on whatever the driver offers. Before these releases it then crashes in a
// flush, or its trap handler takes a sample's trap for a fault.
struct OldestRuntime {
  hsa::Release release;
  const char* name;
};

OldestRuntime oldest_runtime(Family family, Method method) {
  if (family == Family::kGfx120x) return {hsa::Release::k71, "7.1"};
  if (method == Method::kStochastic) return {hsa::Release::k70, "7.0"};
  if (family != Family::kGfx90a) return {hsa::Release::k63, "6.3"};
  return {hsa::Release::k62, "6.2"};
}

std::string version_text(std::uint32_t packed) {
  return std::to_string(packed >> 16) + "." + std::to_string(packed & 0xFFFF);
}

std::string name_of(Method method) {
  return method == Method::kHostTrap ? "host_trap" : "stochastic";
}

std::string name_of(Unit unit) { return unit == Unit::kMicroseconds ? "microseconds" : "cycles"; }

struct DriverState {
  std::uint32_t version;
  // By Method; 0 unless a process is sampling the GPU so. All processes share one interval.
  std::array<std::uint64_t, 2> running_intervals;
};

DriverState driver_state(const Agent& gpu) {
  struct DriverMethod {
    std::uint64_t running_interval, shortest_interval, longest_interval, flags;
    std::uint32_t kind, unit;  // `kind` is Method + 1
  };
  std::array<DriverMethod, 16> methods{};
  struct {
    DriverMethod* methods;
    std::uint32_t method_count, operation, gpu_id, session, flags, version;
  } query{};
  query.methods = methods.data();
  query.method_count = methods.size();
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
  DriverState state{query.version, {}};
  for (const DriverMethod& method : methods) {
    if (method.kind - 1 < state.running_intervals.size()) {
      state.running_intervals[method.kind - 1] = method.running_interval;
    }
  }
  return state;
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
  return interval != 0 && interval >= offer.shortest_interval &&
         interval <= offer.longest_interval &&
         ((offer.flags & pcs::kPowerOfTwo) == 0 || (interval & (interval - 1)) == 0);
}

// While a GPU is being sampled, its driver offers nothing but what is running.
std::optional<Plan> plan_to_join(const DriverState& driver, Family family, const Request& request) {
  std::optional<Plan> running;
  for (const Method method : {Method::kHostTrap, Method::kStochastic}) {
    const std::uint64_t interval = driver.running_intervals[static_cast<std::size_t>(method)];
    if (interval == 0) continue;
    const Unit unit = method == Method::kHostTrap ? Unit::kMicroseconds : Unit::kCycles;
    running = {family, method, unit, interval};
    if (method == request.method && (request.interval == 0 || request.interval == interval)) {
      return running;
    }
  }
  if (!running) return {};
  throw std::invalid_argument("another process is sampling it with " + running->text() +
                              ". Ask for the same, or wait until that ends");
}

Plan plan_from_offers(const Agent& gpu, Family family, const Request& request) {
  const std::vector<Offer> offers = offers_of(gpu);
  for (const Offer& offer : offers) {
    const std::uint64_t interval = interval_for(offer, request);
    if (offer.method == request.method && allows(offer, interval)) {
      return {family, offer.method, offer.unit, interval};
    }
  }
  const std::string interval =
      request.interval != 0 ? " with an interval of " + std::to_string(request.interval) : "";
  throw std::invalid_argument(name_of(request.method) + interval + " is not supported. " + gpu.gfx +
                              " offers " + offers_text(offers));
}

Plan choose(const Agent& gpu, Family family, const Request& request) {
  try {
    return plan_from_offers(gpu, family, request);
  } catch (const std::invalid_argument&) {
    if (const auto plan = plan_to_join(driver_state(gpu), family, request)) return *plan;
    throw;
  }
}

}  // namespace

Request::Request(const Settings& settings)
    : interval(settings.number("PC_SAMPLING_INTERVAL")),
      gpu_numbers(settings.list("PC_SAMPLING_AGENTS")) {
  const std::string name = settings.text("PC_SAMPLING_METHOD");
  if (name == name_of(Method::kStochastic)) method = Method::kStochastic;
  if (!name.empty() && name != name_of(method)) {
    throw BadSetting("PC_SAMPLING_METHOD", "must be host_trap or stochastic, not `" + name + "`");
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
  if (!pcs::flush.available() || !hsa::queue_get_info.available()) {
    throw std::invalid_argument("this HSA runtime has no PC sampling. Use ROCm 6.2 or later");
  }
  const std::optional<Family> family = family_of(gpu.gfx);
  if (!family) {
    throw std::invalid_argument(gpu.gfx +
                                " cannot be sampled. That takes gfx90a, gfx94x, gfx950 or gfx120x");
  }
  const std::uint32_t driver = driver_state(gpu).version;
  const Plan plan = choose(gpu, *family, request);
  const std::string what = name_of(plan.method) + " on " + gpu.gfx;
  const std::uint32_t oldest =
      kOldestDrivers[static_cast<std::size_t>(*family)][static_cast<std::size_t>(plan.method)];
  if (driver < oldest) {
    throw std::invalid_argument("the driver's PC sampling has version " + version_text(driver) +
                                ", and " + what + " is only safe from " + version_text(oldest) +
                                ". Upgrade amdgpu-dkms");
  }
  if (const OldestRuntime needed = oldest_runtime(*family, plan.method);
      hsa::release() < needed.release) {
    throw std::invalid_argument("this HSA runtime is too old for " + what + ". Use ROCm " +
                                needed.name + " or later");
  }
  return plan;
}

}  // namespace wavespan::sampling
