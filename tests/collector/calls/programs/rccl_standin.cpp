// Stands in for an RCCL that is newer than any package, and that offers its table as AMD's builds
// do. With LINKS_REGISTER it links rocprofiler-register as they do, and else it looks that up.
// With WITHOUT_TABLE, its exported function has the shape of an old release's.
#include "rccl_standin.h"

#include <cstring>

#include "expect.h"
#include "table_offer.h"

struct Communicator {
  int rank, ranks;
};

extern "C" int rocprofiler_register_library_api_table(const char*, uint32_t (*)(), uint32_t, void**,
                                                      uint64_t, uint64_t*);
extern "C" uint32_t rocprofiler_register_import_rccl() { return 23000; }

namespace {

constexpr int kInProgress = 7;

struct Table {
  uint64_t size = sizeof *this;
  void* slots[kSlots]{};
};

int all_reduce(const void*, void*, size_t, int, int, Communicator*, HipHandle stream) {
  return launch_collective_kernel(stream), kInProgress;
}
int all_to_all(const void*, void*, size_t, int, Communicator*, HipHandle stream) {
  return launch_collective_kernel(stream), 0;
}
int all_to_all_v(const void*, const size_t*, const size_t*, void*, const size_t*, const size_t*,
                 int, Communicator*, HipHandle stream) {
  return launch_collective_kernel(stream), 0;
}
int init_rank(Communicator** made, int ranks, UniqueId, int rank) {
  return *made = new Communicator{rank, ranks}, 0;
}
int grow(Communicator* old, int ranks, const UniqueId*, int, Communicator** made, void*) {
  return *made = new Communicator{old->rank, ranks}, 0;
}
int unique_id(Communicator*, UniqueId* id) { return memset(id, 'g', sizeof *id), 0; }
int count(Communicator* communicator, int* ranks) { return *ranks = communicator->ranks, 0; }
int user_rank(Communicator* communicator, int* rank) { return *rank = communicator->rank, 0; }
int succeed() { return 0; }
int refuse() { return 5; }

// Another profiler takes the offer after the collector, and puts its own hook on top.
decltype(&all_to_all) beneath_other_profiler;
int other_profiler(const void* from, void* to, size_t count, int type, Communicator* on,
                   HipHandle stream) {
  return beneath_other_profiler(from, to, count, type, on, stream);
}

[[gnu::noipa]] Table* filled_table() {
  static Table table;
  [[maybe_unused]] static const bool offered = [] {
    const auto set = [](RcclSlot slot, auto* function) {
      table.slots[slot] = reinterpret_cast<void*>(function);
    };
    set(kAllReduce, all_reduce);
    set(kGroupStart, succeed);
    set(kCommInitRank, init_rank);
    set(kCommCount, count);
    set(kCommUserRank, user_rank);
    set(kAlltoAll, all_to_all);
    set(kAlltoAllv, all_to_all_v);
    set(kCommRevoke, refuse);
    set(kCommGetUniqueId, unique_id);
    set(kCommGrow, grow);
    set(kOfTheFuture, succeed);
#ifdef LINKS_REGISTER
    puts("table offered");
    void* tables[] = {&table};
    uint64_t id;
    constexpr int kNoTools = 1;
    EXPECT(rocprofiler_register_library_api_table("rccl", rocprofiler_register_import_rccl, 23000,
                                                  tables, 1, &id) == kNoTools);
#else
    offer_table("rccl", &table);
#endif
    beneath_other_profiler = reinterpret_cast<decltype(&all_to_all)>(table.slots[kAlltoAll]);
    set(kAlltoAll, other_profiler);
    return true;
  }();
  return &table;
}

}  // namespace

void** rccl_slots() { return filled_table()->slots; }

extern "C" int ncclGroupStart() {
#ifdef WITHOUT_TABLE
  return 0;
#else
  return reinterpret_cast<int (*)()>(filled_table()->slots[kGroupStart])();
#endif
}
