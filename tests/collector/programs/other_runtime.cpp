// Makes the real runtime look to the collector like releases that have no package here. Preload it:
// it becomes the first HSA tool, and hands the collector its tables. Variables choose how:
//
//   AS_ROOT_MAJOR     the root table's version
//   AS_AMD_FUNCTIONS  the size of AMD's table; AS_INTERFACE is its minor interface version
//   AS_VENDOR_PACKETS the GPU runs the vendor packets of launcher.h
//   AS_BATCHES        another tool makes intercept queues. Handlers get packets `singly`, or all
//                     that are ready. `ring`: in place, though they wrap (7.1). `staged`: copied if
//                     they wrap (7.13). `split`: as `staged`, but passed on seven at a time
//   AS_OFFER          AMD's builds: the tables are offered to rocprofiler-register first. If it
//                     names the collector, that is loaded only now, so its OnLoad never runs
#include <hsa/hsa_api_trace.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "expect.h"

extern "C" int rocprofiler_register_library_api_table(const char*, uint32_t (*)(), uint32_t, void**,
                                                      uint64_t, uint64_t*);

namespace {

using Packet = hsa_kernel_dispatch_packet_t;
using Writer = hsa_amd_queue_intercept_packet_writer;

struct Descriptor {
  uint16_t version = 1, flags = 1;  // which asks for a ring in device memory
  uint8_t engine = 0;
  uint32_t ring_bytes = 512 * sizeof(Packet), priority = HSA_AMD_QUEUE_PRIORITY_HIGH;
  void *callback = nullptr, *data = nullptr;
  hsa_queue_t* queue = nullptr;
  const uint32_t* cu_mask = nullptr;
  uint32_t type = HSA_QUEUE_TYPE_MULTI, private_bytes = UINT32_MAX, cu_mask_bits = 0, rest[9] = {};
};
static_assert(sizeof(Descriptor) == 96 && offsetof(Descriptor, cu_mask_bits) == 56);
constexpr size_t kAcquireSlot = 76, kBatchCopySlot = 78, kCreateSlot = 86;

CoreApiTable core;
AmdExtTable amd;
HsaApiTable root;
HsaApiTable* live;
struct {
  ApiTableVersion version;
  void* slots[128];
} longer;

std::string text(const char* name) { return getenv(name) ? getenv(name) : ""; }
unsigned number(const char* name) { return atoi(text(name).c_str()); }

hsa_status_t system_info(hsa_system_info_t what, void* value) {
  if (what != HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR)
    return core.hsa_system_get_info_fn(what, value);
  *static_cast<uint16_t*>(value) = number("AS_INTERFACE");
  return HSA_STATUS_SUCCESS;
}

hsa_status_t plain_queue(hsa_agent_t agent, uint32_t size, hsa_queue_t** queue) {
  return core.hsa_queue_create_fn(agent, size, HSA_QUEUE_TYPE_MULTI, nullptr, nullptr, 0, 0, queue);
}

hsa_status_t create(hsa_agent_t agent, Descriptor* descriptor, uint32_t) {
  EXPECT(descriptor->flags == 1);
  return plain_queue(agent, descriptor->ring_bytes / sizeof(Packet), &descriptor->queue);
}

hsa_status_t acquire(hsa_agent_t agent, uint32_t, uint32_t, void*, void*, uint64_t,
                     hsa_queue_t** queue) {
  // Each handle is a copy of one queue's descriptor, and of the runtime's pointer behind that.
  static hsa_queue_t* shared;
  if (!shared) OK(plain_queue(agent, 512, &shared));
  constexpr size_t kBytes = 4096;
  *queue = static_cast<hsa_queue_t*>(memcpy(aligned_alloc(64, kBytes), shared, kBytes));
  return HSA_STATUS_SUCCESS;
}

hsa_status_t batch_copy(const void* copies, uint32_t count, uint32_t signal_count, const void*) {
  EXPECT(copies == &longer && count == 3 && signal_count == 0);
  return HSA_STATUS_SUCCESS;
}

// The virtual GPU aborts on the vendor packets of launcher.h, so they become plain dispatches.
void make_plain(Packet& packet) {
  const uint8_t format = packet.setup;
  if ((packet.header & 0xFF) != HSA_PACKET_TYPE_VENDOR_SPECIFIC || format < 3) return;
  if (format == AMD_AQL_FORMAT_INTERCEPT_MARKER) return;
  packet.header |= HSA_PACKET_TYPE_KERNEL_DISPATCH;
  if (format == 3) packet.grid_size_x = 4000, packet.grid_size_y = 8, packet.grid_size_z = 6;
}

void to_hardware(const void* packets, uint64_t count, uint64_t, void*, Writer write) {
  const auto* first = static_cast<const Packet*>(packets);
  std::vector<Packet> plain(first, first + count);
  std::for_each(plain.begin(), plain.end(), make_plain);
  write(plain.data(), count);
}

// The collector stores the real index once it has seen the packets.
void store_index(const hsa_queue_t* queue, uint64_t end) {
  for (uint64_t index = core.hsa_queue_load_write_index_relaxed_fn(queue); index < end; index++) {
    make_plain(static_cast<Packet*>(queue->base_address)[index % queue->size]);
  }
  core.hsa_queue_store_write_index_screlease_fn(queue, end);
}

template <class... Arguments>
hsa_status_t create_intercept_queue(Arguments... arguments) {
  return live->amd_ext_->hsa_amd_queue_intercept_create_fn(arguments...);
}

struct Batcher {
  hsa_queue_t* queue;
  hsa_amd_queue_intercept_handler handler;
  void* data;
  uint64_t next = 0;
};

thread_local std::vector<Packet> written;

void batch(const void*, uint64_t, uint64_t index, void* data, Writer write) {
  auto& self = *static_cast<Batcher*>(data);
  if (index < self.next) return;  // it was in an earlier batch
  const auto* ring = static_cast<const Packet*>(self.queue->base_address);
  const uint64_t size = self.queue->size;
  std::vector<Packet> staged;
  while (staged.size() < size) {
    const Packet& slot = ring[(index + staged.size()) % size];
    if ((__atomic_load_n(&slot.header, __ATOMIC_ACQUIRE) & 0xFF) == HSA_PACKET_TYPE_INVALID) break;
    staged.push_back(slot);
  }
  self.next = index + staged.size();
  const bool wraps = index % size + staged.size() > size;
  if (wraps) fprintf(stderr, "a batch of %zu wraps\n", staged.size());
  const Packet* packets =
      wraps && text("AS_BATCHES") != "ring" ? staged.data() : ring + index % size;
  const size_t step = text("AS_BATCHES") == "split" ? 7 : staged.size();
  const Writer keep = [](const void* out, uint64_t count) {
    written.insert(written.end(), static_cast<const Packet*>(out),
                   static_cast<const Packet*>(out) + count);
  };
  written.clear();
  for (size_t i = 0; i < staged.size(); i += step) {
    self.handler(packets + i, std::min(step, staged.size() - i), index, self.data, keep);
  }
  to_hardware(written.data(), written.size(), 0, nullptr, write);
}

hsa_status_t register_handler(hsa_queue_t* queue, hsa_amd_queue_intercept_handler handler,
                              void* data) {
  if (text("AS_BATCHES") != "singly") {
    return amd.hsa_amd_queue_intercept_register_fn(queue, batch, new Batcher{queue, handler, data});
  }
  OK(amd.hsa_amd_queue_intercept_register_fn(queue, to_hardware, nullptr));
  return amd.hsa_amd_queue_intercept_register_fn(queue, handler, data);
}

uint32_t import() { return 0; }

void offer(HsaApiTable* table) {
  auto* receiver = rocprofiler_register_library_api_table;
  if (const std::string path = text("AS_OFFER"); path[0] == '/') {
    receiver = reinterpret_cast<decltype(receiver)>(
        dlsym(dlopen(path.c_str(), RTLD_NOW), "rocprofiler_register_library_api_table"));
  }
  void* tables[] = {table};
  uint64_t id = 0;
  EXPECT(receiver("hsa", import, 0, tables, 1, &id) == 0 && id == 77);
}

__attribute__((constructor)) void become_the_first_tool() {
  Dl_info self;
  dladdr(reinterpret_cast<void*>(import), &self);
  setenv("HSA_TOOLS_LIB", (self.dli_fname + (" " + text("HSA_TOOLS_LIB"))).c_str(), 1);
}

}  // namespace

extern "C" bool OnLoad(HsaApiTable* real, uint64_t, uint64_t, const char* const*) {
  const size_t real_bytes = real->amd_ext_->version.minor_id;
  memcpy(&core, real->core_, sizeof core);
  memcpy(&amd, real->amd_ext_, std::min(sizeof amd, real_bytes));
  live = real;
  if (!text("AS_BATCHES").empty()) {
    real->core_->hsa_queue_create_fn = create_intercept_queue;
    real->amd_ext_->hsa_amd_queue_intercept_register_fn = register_handler;
  }
  if (number("AS_VENDOR_PACKETS"))
    real->core_->hsa_queue_store_write_index_screlease_fn = store_index;
  if (number("AS_INTERFACE")) real->core_->hsa_system_get_info_fn = system_info;
  if (number("AS_ROOT_MAJOR")) real->version.major_id = number("AS_ROOT_MAJOR");
  if (!text("AS_OFFER").empty()) offer(real);
  if (const unsigned functions = number("AS_AMD_FUNCTIONS")) {
    std::fill_n(longer.slots, functions, reinterpret_cast<void*>(abort));
    memcpy(&longer, real->amd_ext_, real_bytes);
    longer.version.minor_id = sizeof longer.version + functions * sizeof(void*);
    longer.slots[kAcquireSlot] = reinterpret_cast<void*>(acquire);
    longer.slots[kBatchCopySlot] = reinterpret_cast<void*>(batch_copy);
    longer.slots[kCreateSlot] = reinterpret_cast<void*>(create);
    memcpy(&root, real, std::min<size_t>(sizeof root, real->version.minor_id));
    root.amd_ext_ = reinterpret_cast<AmdExtTable*>(&longer);
    void* collector = dlopen("libwavespan.so", RTLD_NOW | RTLD_NOLOAD);
    reinterpret_cast<decltype(&OnLoad)>(dlsym(collector, "OnLoad"))(&root, 0, 0, nullptr);
    memcpy(&real->amd_ext_->version + 1, longer.slots, real_bytes - sizeof longer.version);
  }
  return true;
}

// What a newer HIP would call.
extern "C" hsa_queue_t* queue_from_descriptor(hsa_agent_t agent) {
  Descriptor descriptor;
  OK(reinterpret_cast<decltype(&create)>(longer.slots[kCreateSlot])(agent, &descriptor, 1));
  return descriptor.queue;
}

extern "C" hsa_queue_t* counted_queue(hsa_agent_t agent) {
  hsa_queue_t* queue;
  OK(reinterpret_cast<decltype(&acquire)>(longer.slots[kAcquireSlot])(agent, 0, 1, {}, {}, 0,
                                                                      &queue));
  return queue;
}

extern "C" hsa_queue_t* unseen_queue(hsa_agent_t agent) {
  hsa_queue_t* queue;
  OK(plain_queue(agent, 512, &queue));
  return queue;
}

extern "C" void copy_in_a_batch() {
  OK(reinterpret_cast<decltype(&batch_copy)>(longer.slots[kBatchCopySlot])(&longer, 3, 0, {}));
}
