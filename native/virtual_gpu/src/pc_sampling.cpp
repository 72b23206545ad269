// Host-trap PC sampling: the driver's session calls, and the trap handler's writes into the
// runtime's double buffer. Sessions change only while the engine is paused.
#include <hsa/amd_hsa_signal.h>

#include <algorithm>
#include <cerrno>

#include "driver.h"
#include "engine.h"

namespace vgpu::pc_sampling {
namespace {

enum Operation : uint32_t { kQuery, kCreate, kDestroy, kStart, kStop };
constexpr uint32_t kHostTrap = 1, kMicroseconds = 0;

struct Method {
  uint64_t interval, min_interval, max_interval, flags;
  uint32_t kind, unit;
};

struct Request {
  Method* methods;
  uint32_t method_count, operation, gpu_id, session_id, flags, version;
};

struct Sample {
  uint64_t pc, exec_mask;
  uint32_t workgroup[3], wave_and_chiplet, hardware_id, unused[3];
  uint64_t ticks;
  uint32_t ring_slot, doorbell_index;
};

// Two arrays of `capacity` samples follow this header.
struct DeviceBuffer {
  uint64_t claimed;  // the top bit selects the array
  uint32_t capacity, unused;
  struct {
    uint32_t written, watermark;
    amd_signal_t* filling_up;
  } half[2];
  uint64_t padding[2];
};
static_assert(sizeof(Sample) == 64 && sizeof(DeviceBuffer) == 64);

struct Session {
  uint32_t id = 0;  // 0: none
  uint64_t interval_ns = 0, started_ns = kNever;
  DeviceBuffer* buffer = nullptr;
  uint64_t random = 0x9e3779b97f4a7c15;

  uint32_t pick(uint64_t choices) {
    random = random * 6364136223846793005 + 1442695040888963407;
    return choices ? (random >> 33) % choices : 0;
  }
};

struct State {
  Session of_gpu[kMaxGpus];
  uint32_t last_id = 0;
};

Sample invent_sample(Session& session, const Dispatch& dispatch, uint64_t time_ns) {
  const auto& offsets = dispatch.kernel->instruction_offsets;
  Sample sample = {};
  sample.pc = dispatch.kernel->entry + offsets[session.pick(offsets.size())];
  sample.exec_mask = UINT64_MAX;
  uint64_t lanes = 1;
  for (int axis = 0; axis < 3; axis++) {
    uint64_t size = std::max(dispatch.workgroup[axis], 1u);
    sample.workgroup[axis] = session.pick((dispatch.grid[axis] + size - 1) / size);
    lanes *= size;
  }
  sample.wave_and_chiplet = session.pick((lanes + 63) / 64) | session.pick(config().model->xccs)
                                                                  << 8;
  // Wave slot, SIMD, compute unit and shader engine.
  sample.hardware_id =
      session.pick(8) | session.pick(4) << 4 | session.pick(9) << 8 | session.pick(4) << 13;
  sample.ticks = ticks_at(dispatch.gpu, time_ns);
  sample.ring_slot = dispatch.packet_index % dispatch.ring_slots;
  sample.doorbell_index = dispatch.doorbell_index;
  return sample;
}

// Returns false if the sample is lost because the runtime has not drained the buffer in time.
bool store(DeviceBuffer& buffer, const Sample& sample) {
  uint64_t claim = __atomic_fetch_add(&buffer.claimed, 1, __ATOMIC_ACQ_REL);
  uint64_t which = claim >> 63, index = claim & INT64_MAX;
  if (index >= buffer.capacity) return false;
  reinterpret_cast<Sample*>(&buffer + 1)[which * buffer.capacity + index] = sample;
  auto& half = buffer.half[which];
  if (__atomic_fetch_add(&half.written, 1, __ATOMIC_ACQ_REL) == half.watermark) {
    __atomic_store_n(&half.filling_up->value, 0, __ATOMIC_RELEASE);
    if (half.filling_up->event_mailbox_ptr) events::interrupt(half.filling_up->event_id);
  }
  return true;
}

int query(const Session& session, Request& request) {
  uint32_t room = request.method_count;
  request.method_count = 1;
  if (!request.methods) return 0;
  if (!room) return ENOSPC;
  // While a session exists, the driver answers with what its creator passed: no limits.
  const uint64_t running = session.id ? session.interval_ns / 1000 : config().pcs_taken_us;
  request.methods[0] = {running, running ? 0u : 1u, running ? 0 : UINT32_MAX,
                        0,       kHostTrap,         kMicroseconds};
  return 0;
}

int create(State& state, Session& session, Request& request) {
  const Method* method = request.methods;
  if (!method || !method->interval || method->interval > UINT32_MAX) return EINVAL;
  if (method->kind != kHostTrap || method->unit != kMicroseconds) return EOPNOTSUPP;
  if (session.id) return EBUSY;
  if (config().pcs_taken_us && method->interval != config().pcs_taken_us) return EEXIST;
  session.interval_ns = method->interval * 1000;
  request.session_id = session.id = ++state.last_id;
  return 0;
}

}  // namespace

// The handler's argument block starts with the address of the host-trap buffer.
int set_trap_handler(kfd_ioctl_set_trap_handler_args& args) {
  int gpu = gpu_of_kfd_id(args.gpu_id);
  if (gpu < 0) return EINVAL;
  auto guard = engine::pause();
  uint64_t buffer =
      args.tma_addr ? *reinterpret_cast<uint64_t*>(memory::to_host(args.tma_addr)) : 0;
  per_process<State>().of_gpu[gpu].buffer =
      reinterpret_cast<DeviceBuffer*>(memory::to_host(buffer));
  return 0;
}

int control(void* args) {
  Request& request = *static_cast<Request*>(args);
  int gpu = gpu_of_kfd_id(request.gpu_id);
  if (gpu < 0) return EINVAL;
  auto guard = engine::pause();
  State& state = per_process<State>();
  Session& session = state.of_gpu[gpu];
  request.version = config().pcs_version;
  if (request.operation == kQuery) return query(session, request);
  if (request.operation == kCreate) return create(state, session, request);
  if (!session.id || request.session_id != session.id) return EINVAL;

  bool running = session.started_ns != kNever;
  switch (request.operation) {
    case kStart:
      if (running) return EALREADY;
      session.started_ns = now_ns();
      return 0;
    case kStop:
      session.started_ns = kNever;
      return running ? 0 : EALREADY;
    case kDestroy:
      if (running) return EBUSY;
      session.id = 0;
      return 0;
  }
  return EINVAL;
}

// Samples fall on whole multiples of the interval even if the engine looks late,
// so their number does not depend on the host's load.
void observe(Dispatch& dispatch, uint64_t now, uint64_t& next_due) {
  Session& session = per_process<State>().of_gpu[dispatch.gpu];
  if (session.started_ns == kNever || !session.buffer) return;
  uint64_t from = std::max(dispatch.sampled_until_ns, session.started_ns),
           until = std::min(now, dispatch.end_ns);
  uint64_t time = (from + session.interval_ns - 1) / session.interval_ns * session.interval_ns;
  for (; time < until; time += session.interval_ns) {
    for (unsigned wave = 0; wave < config().pcs_waves; wave++) {
      Sample sample = invent_sample(session, dispatch, time);
      truth::sample(dispatch, sample.pc, time, !store(*session.buffer, sample));
    }
  }
  dispatch.sampled_until_ns = until;
  next_due = std::min(next_due, time);
}

}  // namespace vgpu::pc_sampling
