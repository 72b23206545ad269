// KFD events: what the runtime sleeps on, and what the GPU's interrupts wake.
#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <vector>

#include "driver.h"
#include "engine.h"

namespace vgpu::events {
namespace {

// Signal events get the ids below the driver's limit; fault events, which never fire, get the rest.
constexpr uint32_t kSignalIds = KFD_SIGNAL_EVENT_LIMIT, kAllIds = kSignalIds + 64;

struct Waiter {
  std::condition_variable wake;
  uint32_t fired = 0;
  bool lost_event = false;
};

struct Watch {
  Waiter* waiter;
  bool fired;
};

struct Event {
  bool live = false, auto_reset = false, signalled = false;
  uint64_t age = 1;  // counts firings, so that several threads can wait on one event
  std::vector<Watch*> watches;
};

struct State {
  std::mutex lock;
  Event table[kAllIds];
  Event* find(uint32_t id) { return id < kAllIds && table[id].live ? &table[id] : nullptr; }
};

// Newer drivers keep a signal event's age in the first 8 bytes of its wait record.
uint64_t age_in(const kfd_event_data& data) {
  uint64_t age = 0;
  if (data.event_id < kSignalIds) memcpy(&age, &data, sizeof age);
  return age;
}

template <class Action>
int with_event(uint32_t id, Action action) {
  State& state = per_process<State>();
  std::lock_guard guard(state.lock);
  Event* event = state.find(id);
  if (!event) return EINVAL;
  action(*event);
  return 0;
}

}  // namespace

int create(kfd_ioctl_create_event_args& args) {
  State& state = per_process<State>();
  std::lock_guard guard(state.lock);
  bool is_signal =
      args.event_type == KFD_IOC_EVENT_SIGNAL || args.event_type == KFD_IOC_EVENT_DEBUG_EVENT;
  for (uint32_t id = is_signal ? 1 : kSignalIds; id < (is_signal ? kSignalIds : kAllIds); id++) {
    if (state.table[id].live) continue;
    state.table[id] = {true, args.auto_reset != 0, false, 1, {}};
    args.event_id = args.event_trigger_data = args.event_slot_index = id;
    args.event_page_offset = is_signal;  // the runtime only tests it for zero
    return 0;
  }
  return ENOSPC;
}

int destroy(uint32_t id) {
  return with_event(id, [](Event& event) {
    for (Watch* watch : event.watches) {
      watch->waiter->lost_event = true;
      watch->waiter->wake.notify_one();
    }
    event = {};
  });
}

int set(uint32_t id) {
  return with_event(id, [](Event& event) {
    event.signalled = !event.auto_reset || event.watches.empty();
    event.age++;
    for (Watch* watch : event.watches) {
      if (watch->fired) continue;
      watch->fired = true;
      watch->waiter->fired++;
      watch->waiter->wake.notify_one();
    }
  });
}

int reset(uint32_t id) {
  return with_event(id, [](Event& event) { event.signalled = false; });
}

int wait(kfd_ioctl_wait_events_args& args) {
  auto* data = reinterpret_cast<kfd_event_data*>(args.events_ptr);
  const uint32_t count = args.num_events;
  Waiter waiter;
  std::vector<Watch> watches(count, {&waiter, false});
  engine::nudge();  // a thread about to sleep has probably just submitted work

  State& state = per_process<State>();
  std::unique_lock guard(state.lock);
  args.wait_result = KFD_IOC_WAIT_RESULT_FAIL;
  for (uint32_t i = 0; i < count; i++)
    if (!state.find(data[i].event_id)) return EINVAL;
  for (uint32_t i = 0; i < count; i++) {
    Event& event = state.table[data[i].event_id];
    watches[i].fired = event.signalled || (age_in(data[i]) && age_in(data[i]) != event.age);
    if (event.auto_reset) event.signalled = false;
    if (watches[i].fired)
      waiter.fired++;
    else
      event.watches.push_back(&watches[i]);
  }

  auto done = [&] { return waiter.lost_event || waiter.fired >= (args.wait_for_all ? count : 1); };
  bool completed = waiter.wake.wait_for(guard, std::chrono::milliseconds(args.timeout), done);

  for (uint32_t i = 0; i < count; i++) {
    Event& event = state.table[data[i].event_id];
    event.watches.erase(std::remove(event.watches.begin(), event.watches.end(), &watches[i]),
                        event.watches.end());
    if (completed && watches[i].fired && age_in(data[i]))
      memcpy(&data[i], &event.age, sizeof event.age);
  }
  if (waiter.lost_event) return EIO;
  args.wait_result = completed ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
  return 0;
}

}  // namespace vgpu::events
