#include "session/session.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <new>
#include <optional>
#include <stdexcept>
#include <utility>

#include "capture/capture.h"
#include "capture/stranded.h"
#include "context/launch_context.h"
#include "counters/library.h"
#include "hsa/tables.h"
#include "session/bad_settings.h"
#include "session/control/control.h"
#include "session/last_thread.h"
#include "session/lifetime.h"
#include "session/services.h"
#include "state/activation.h"
#include "state/request.h"
#include "state/switches.h"
#include "support/between_forks.h"
#include "support/clock.h"
#include "support/forever.h"
#include "support/guarded.h"
#include "support/undisturbed.h"
#include "support/warn.h"
#include "support/worker.h"

namespace wavespan::session {
namespace {

using namespace state;
using detail::orphaned;
using detail::Request;

constexpr std::int64_t kNever = INT64_MAX;
constexpr std::uint64_t kLongestMs = std::uint64_t{1} << 40;  // 34 years: no overflow in ns
constexpr std::chrono::seconds kLockPatience{5};

// When a session records, in ns of the boot clock.
struct Window {
  std::int64_t delay_ends = kNever;
  std::int64_t duration_ends = kNever;
  bool paused = false;  // at its start
};

struct State {
  std::timed_mutex mutex;
  Settings settings;
  std::optional<Undisturbed> forking;
  bool used = false;  // most processes that inherit the collector never are
  bool running = false;
  bool uses_gpu = false;           // between gpu_started() and gpu_stopping()
  std::int64_t next_try = kNever;  // to start the session that the environment asks for
  Window window;                   // in a forked worker that has yet to record, its parent's
};

std::atomic<pid_t> activated_in{0};
std::atomic<const LateStart*> late_start{nullptr};
Worker timer;
std::atomic<bool> libraries_are_ending{false};  // the loader has come to their destructors
[[gnu::tls_model("initial-exec")]] thread_local bool locked_for_fork = false;

void start_on_gpu(State& state) {
  if (!state.running || !hsa::usable() || exiting() || std::exchange(state.uses_gpu, true)) return;
  services::tell(&Service::gpu_started, state.settings);
}

void stop_on_gpu(State& state) {
  if (std::exchange(state.uses_gpu, false)) services::tell_in_reverse(&Service::gpu_stopping);
}

void stop_locked(State& state) {
  if (!state.running) return;
  detail::stopping_since = boot_ns();
  pause(kStopping);
  stop_on_gpu(state);
  services::tell_in_reverse(&Service::session_stopping);
  detail::switches = 0;
  capture::close();
  take_recent_failures();
  state.running = false;
  state.window = {};
}

Window window_from_now(const Settings& settings) {
  const std::int64_t delay = std::min(settings.number("DELAY_MS"), kLongestMs) * kNsPerMs;
  const std::int64_t duration = std::min(settings.number("DURATION_MS"), kLongestMs) * kNsPerMs;
  const std::int64_t begins = boot_ns() + delay;
  return {delay > 0 ? begins : kNever, duration > 0 ? begins + duration : kNever,
          settings.flag("PAUSED")};
}

void start_locked(State& state, const Settings& settings) {
  if (state.running) throw std::runtime_error("it is already being recorded");
  if (exiting()) throw std::runtime_error("it is exiting");
  const capture::Options options{settings.text("OUTPUT"),
                                 settings.text("SPOOL"),
                                 settings.number("RING"),
                                 settings.number("BUFFER"),
                                 []() noexcept { return !context::wanted(~Categories{0}); },
                                 !state::injected()};
  if (options.directory.empty()) throw std::invalid_argument("WAVESPAN_OUTPUT names no folder");
  const Categories categories = parse_categories(settings.list("TRACE"));
  const Window window = orphaned ? state.window : window_from_now(settings);
  if (!orphaned) {
    for (Service* service : services::all()) service->configure(settings);
  }
  state.settings = settings;
  context::select_by_marker(!settings.text("MARKER").empty());
  if (!capture::open(options)) return;
  failed_steps.add(take_recent_failures());

  const bool delayed = window.delay_ends != kNever;
  const std::uint64_t holds = kStarting | (window.paused ? kPaused : 0) | (delayed ? kDelayed : 0);
  detail::stopping_since = kNever;
  detail::switches = categories | holds << detail::kHoldShift;
  state.running = true;
  services::tell(&Service::session_started, settings);
  start_on_gpu(state);
  if (!orphaned) state.window = window_from_now(settings);  // the time to start does not count
  timer.wake();
  resume(kStarting);
  services::tell(&Service::hold_lifted);
}

// The session that the environment asks for. If it cannot start, the timer tries again.
void start_as_requested(State& state) {
  Settings& settings = forever<Request>().settings;
  guarded([&] { start_despite_bad_settings(settings, [&] { start_locked(state, settings); }); });
  const bool is_late = state.next_try != kNever;
  state.next_try = state.running ? kNever : boot_ns() + kNsPerSecond;
  if (!is_late || !state.running) return;
  constexpr const char* kLate =
      "The recording could not begin at the first use of the GPU or of markers. It began later, "
      "and what the process did until then is missing.";
  warn_once("%s", kLate);
  capture::note(kLate);
}

// Returns when it next has something to do.
std::int64_t act_on_deadlines() {
  auto& state = forever<State>();
  const std::lock_guard lock(state.mutex);
  if (boot_ns() >= state.next_try) start_as_requested(state);
  if (boot_ns() >= state.window.delay_ends) {
    state.window.delay_ends = kNever;
    resume(kDelayed);
    services::tell(&Service::hold_lifted);
  }
  if (boot_ns() >= state.window.duration_ends) stop_locked(state);
  return std::min({state.next_try, state.window.delay_ends, state.window.duration_ends});
}

void keep_time(Worker& worker) {
  while (!worker.stopping()) {
    const std::int64_t remaining = std::max<std::int64_t>(act_on_deadlines() - boot_ns(), 0);
    // A loaded runtime has threads of its own that keep the process alive.
    worker.sleep(hsa::usable() ? remaining : std::min(remaining, kNsPerSecond));
    if (!hsa::usable() && only_collector_threads_remain()) std::exit(0);
  }
}

// The session outlasts the handler that precedes the runtime's destructors, so that what later ones
// do is recorded or counted.
void wind_down_at_exit() {
  if (getpid() != activated_in) return;  // the child of a vfork shares all our memory
  const Undisturbed undisturbed;
  const bool is_last = libraries_are_ending;
  if (is_last) control::shut_down();
  auto& state = forever<State>();
  // Bounded, as the handler of a fault may have called exit() on the thread that holds the lock.
  const std::unique_lock lock(state.mutex, std::chrono::system_clock::now() + kLockPatience);
  if (!lock) return;
  if (!exiting()) detail::stopping_since = boot_ns();
  detail::exiting = true;
  state.next_try = kNever;
  is_last ? stop_locked(state) : stop_on_gpu(state);
}

// A handler that is registered now runs after the destructors of every library. One from atexit()
// would run with ours.
[[gnu::destructor]] void stop_after_all_libraries() {
  libraries_are_ending = true;
  if (activated_in != 0 && on_exit([](int, void*) { wind_down_at_exit(); }, nullptr) != 0) {
    wind_down_at_exit();
  }
}

// A library's constructor may fork, and holds the loader's lock. The holder of ours may wait for
// that, in a library that stands in for a function of libc and looks it up on first use.
void before_fork() {
  auto& state = forever<State>();
  Undisturbed undisturbed;
  locked_for_fork = state.mutex.try_lock_until(std::chrono::system_clock::now() + kLockPatience);
  if (!locked_for_fork) return;
  state.forking.emplace(std::move(undisturbed));
  if (state.used) capture::before_fork();
}

void end_fork(State& state) {
  const std::optional<Undisturbed> until_unlocked = std::move(state.forking);
  state.mutex.unlock();
}

void after_fork_in_parent() {
  if (!locked_for_fork) return count_failure("a child was forked while the collector was busy");
  auto& state = forever<State>();
  if (state.used) capture::after_fork_in_parent();
  end_fork(state);
}

void forget_parent(State& state) {
  if (hsa::usable()) orphaned = true;
  hsa::set_usable(false);
  const std::uint64_t holds = detail::switches.exchange(0) >> detail::kHoldShift;
  if (state.running) state.window.paused = (holds & kPaused) != 0;
  if (!orphaned) state.window = {};
  detail::activated = orphaned.load();
  detail::awaits_marker = orphaned && (state.running || detail::awaits_marker);
  state.running = state.uses_gpu = false;
  state.next_try = kNever;
  timer.forget();
  take_recent_failures();
  context::after_fork_in_child();
  capture::after_fork_in_child();
  if (orphaned) capture::disown_pending_slots();
  control::after_fork_in_child();
  services::tell(&Service::after_fork_in_child);
}

void after_fork_in_child() {
  auto& state = forever<State>();
  if (!locked_for_fork) {
    // Another thread had the state half changed, so this process starts no session.
    orphaned = true;
    state.running = detail::awaits_marker = false;
    new (&state.forking) std::optional<Undisturbed>;
  }
  if (state.used) forget_parent(state);
  end_fork(state);
}

// Handlers that the application registers later run outside ours, and so may use the collector.
// The constructors of its linked libraries come earlier still, and may begin a session.
[[gnu::constructor]] void watch_forks() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    BetweenForks::register_handlers();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  });
}

std::timed_mutex& mutex_held_across_fork() {
  watch_forks();
  return forever<State>().mutex;
}

struct StateLock : UndisturbedLock<std::timed_mutex> {
  template <class... Deadline>
  explicit StateLock(Deadline... deadline)
      : UndisturbedLock(mutex_held_across_fork(), deadline...) {
    if (owns_lock()) forever<State>().used = true;
  }
};

// For what a library's constructor can reach. It holds the dynamic loader's lock, which the holder
// of ours may be waiting for, so this one gives up.
StateLock try_lock_state() { return StateLock(std::chrono::system_clock::now() + kLockPatience); }

void watch_lifetime() {
  activated_in = getpid();
  call_at_exit(wind_down_at_exit);
  timer.start("wavespan-timer", keep_time);
}

void activate_locked(State& state) {
  const auto& request = forever<Request>();
  if (detail::activated || exiting()) return;
  if (request.categories != 0) {
    if (!request.dormant) start_as_requested(state);
    watch_lifetime();
    if (request.dormant) control::start();
  }
  detail::activated = true;
}

void activate_once() noexcept {
  guarded([] {
    if (const auto lock = try_lock_state()) activate_locked(forever<State>());
  });
}

// Returns whether to try again at a later marker.
bool start_in_worker(State& state) {
  const auto& request = forever<Request>();
  if (state.running || request.dormant || (request.categories & category::kMarker) == 0)
    return false;
  if (boot_ns() >= state.window.duration_ends) return false;
  if (state.next_try != kNever && boot_ns() < state.next_try) return true;
  if (boot_ns() >= state.window.delay_ends) state.window.delay_ends = kNever;
  start_locked(state, request.settings.with("TRACE", "marker"));
  state.next_try = state.running ? kNever : boot_ns() + kNsPerSecond;
  if (!state.running) return true;
  capture::set_property("forked_worker", "1");
  watch_lifetime();
  return false;
}

void activate_orphan() noexcept {
  bool tries_again = false;
  guarded([&] {
    const auto lock = try_lock_state();
    auto& state = forever<State>();
    tries_again = lock && start_in_worker(state);
    capture::stranded::set(tries_again && !state.window.paused &&
                           state.window.delay_ends == kNever);
  });
  detail::awaits_marker = tries_again;
}

bool patch_runtime(hsa::TableHeader* root, bool is_running) noexcept {
  bool patched = false;
  guarded([&] {
    if (!may_need(~Categories{0})) return;
    counters::load_library_if_asked(environment());
    if (!hsa::usable()) counters::load_library_beside(hsa::core_table_of(root));
    const StateLock lock = try_lock_state();
    if (!lock) throw std::runtime_error("the runtime started while the collector was busy");
    auto& state = forever<State>();
    if (hsa::usable() || (exiting() && (is_running || !state.running))) return;
    if (is_running && hsa::has_hooks(root)) return;
    if (const std::string problem = hsa::problem_with(root); !problem.empty()) {
      warn_once(
          "this HSA runtime is not supported (%s), so the program runs untraced. wavespan "
          "needs ROCm 6.0 or later; for a recent ROCm, upgrade wavespan.",
          problem.c_str());
      return;
    }
    hsa::adopt_tables(root);
    hsa::set_found_running(is_running);
    // Handlers run in reverse, so this one precedes the runtimes' own destructors.
    if (detail::activated) call_at_exit(wind_down_at_exit);
    // An exit handler has started it anew, and ours runs again when that one returns.
    if (detail::exiting.exchange(false)) detail::stopping_since = kNever;
    activate_locked(state);
    // Other threads may be calling the hooks, which pass their calls on until all are in.
    services::tell(&Service::patch_runtime);
    hsa::remember_hooks();
    services::tell(&Service::runtime_patched);
    hsa::set_usable(true);
    if (!is_running) start_on_gpu(state);
    patched = true;
  });
  return patched;
}

}  // namespace

std::string start(const Settings& settings) noexcept {
  try {
    if (!forever<Request>().dormant && may_need(~Categories{0})) {
      return "it was started under `wavespan record` or `wavespan env`, and has a recording of its "
             "own in " +
             environment().text("OUTPUT");
    }
    const LateStart* const late = late_start;
    if (std::string obstacle = late != nullptr ? late->prepare() : ""; !obstacle.empty()) {
      return obstacle;
    }
    if (orphaned) return "it was forked from a process that uses the GPU";
    counters::load_library_if_asked(settings);
    const StateLock lock;
    auto& state = forever<State>();
    start_locked(state, settings);
    if (late != nullptr) late->started();
    return state.running ? "" : "it cannot write a capture in " + settings.text("OUTPUT");
  } catch (const std::exception& error) {
    return error.what();
  }
}

void stop() noexcept {
  guarded([] {
    const StateLock lock;
    stop_locked(forever<State>());
  });
}

bool runtime_loaded(hsa::TableHeader* root) noexcept { return patch_runtime(root, false); }

bool runtime_found(hsa::TableHeader* root) noexcept { return patch_runtime(root, true); }

bool become_injected(const LateStart& steps, bool is_preloaded) {
  const StateLock lock;
  auto& request = forever<Request>();
  if (exiting()) return false;
  // WAVESPAN_DORMANT may have outlived an LD_PRELOAD that a launcher removed.
  if (request.categories == 0 || (request.dormant && !is_preloaded && !detail::activated)) {
    detail::injected = request.dormant = true;
    request.categories = ~Categories{0};
  }
  if (injected()) late_start = &steps;
  // A marker may have come before there was anything to do, or this may be a forked child.
  if (activated_in != getpid() && request.dormant) {
    watch_lifetime();
    detail::activated = true;
  }
  activate_locked(forever<State>());
  control::start();
  return injected();
}

void runtime_may_unload() noexcept {
  guarded([] {
    if (!hsa::usable()) return;
    const StateLock lock;
    stop_on_gpu(forever<State>());
  });
}

void runtime_stays() noexcept {
  guarded([] {
    if (!hsa::usable()) return;
    const StateLock lock;
    start_on_gpu(forever<State>());
  });
}

void runtime_unloading() noexcept {
  guarded([] {
    if (!hsa::usable()) return;
    const StateLock lock;
    stop_on_gpu(forever<State>());
    services::tell_in_reverse(&Service::runtime_unloading);
    hsa::set_usable(false);
    timer.wake();
  });
}

void library_offered(const LibraryTables& library) noexcept {
  guarded([&] {
    if (!may_need(~Categories{0})) return;
    const StateLock lock = try_lock_state();
    if (!lock) {
      throw std::runtime_error(std::string(library.name) +
                               " was loaded while the collector was busy");
    }
    services::tell(&Service::patch_library, library);
  });
}

}  // namespace wavespan::session

void (*const wavespan::state::detail::activate)(Occasion) noexcept =
    [](Occasion occasion) noexcept {
      occasion == Occasion::kFirstUse ? session::activate_once() : session::activate_orphan();
    };
