// Finds the last hsa_shut_down by counting, since OnUnload comes too late or not at all. ROCm 7.2
// answers no call by then. And when another tool takes the offered table, the runtime may call
// neither OnLoad nor OnUnload.
#include <atomic>
#include <mutex>
#include <new>

#include "hsa/functions.h"
#include "session/lifetime.h"
#include "state/service.h"

namespace wavespan {
namespace session {
namespace {

hsa::Hook<hsa::init> next_init;
hsa::Hook<hsa::shut_down> next_shut_down;
// Held through the last hsa_shut_down, so that an hsa_init meanwhile begins a new round.
// It is recursive for the tools that call either from there.
std::recursive_mutex counting;
std::atomic<int> runtime_users{0};
std::atomic<bool> on_unload_will_run{false};

hsa::Status counting_init() {
  {
    const std::lock_guard lock(counting);
    ++runtime_users;
  }
  return next_init();
}

hsa::Status counting_shut_down() {
  const std::lock_guard lock(counting);
  if (--runtime_users > 0) return next_shut_down();
  on_unload_will_run ? runtime_may_unload() : runtime_unloading();
  const hsa::Status status = next_shut_down();
  // A thread that entered hsa_init during the first one was not counted.
  if (on_unload_will_run) runtime_stays();
  return status;
}

class ShutDownWatchService final : public Service {
  void patch_runtime() override {
    runtime_users = 1;
    on_unload_will_run = false;
    next_init.install(counting_init);
    next_shut_down.install(counting_shut_down);
  }

  void after_fork_in_child() override { new (&counting) std::recursive_mutex; }
};

}  // namespace

void expect_on_unload() noexcept { on_unload_will_run = true; }

}  // namespace session

Service& shut_down_watch_service() {
  static session::ShutDownWatchService service;
  return service;
}

}  // namespace wavespan
