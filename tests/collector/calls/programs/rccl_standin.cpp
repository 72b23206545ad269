// Stands in for RCCL: its table, its signatures, and how it launches and groups kernels.
#include "rccl_standin.h"

#include <cstring>
#include <map>

#include "expect.h"
#include "table_offer.h"

struct Communicator {
  int rank, ranks;
};

namespace {

constexpr int kInvalidArgument = 4;
int depth;
std::map<Communicator*, HipHandle> waiting;

int flush() {
  for (auto [communicator, stream] : waiting) launch_collective_kernel(stream);
  waiting.clear();
  return 0;
}

int enqueue(Communicator* communicator, HipHandle stream) {
  if (!communicator) return kInvalidArgument;
  waiting.emplace(communicator, stream);
  return depth ? 0 : flush();
}

int plain(const void*, void*, size_t, int, Communicator* on, HipHandle stream) {
  return enqueue(on, stream);
}
int with_operation_or_root(const void*, void*, size_t, int, int, Communicator* on,
                           HipHandle stream) {
  return enqueue(on, stream);
}
int reduce(const void*, void*, size_t, int, int, int, Communicator* on, HipHandle stream) {
  return enqueue(on, stream);
}
int transfer(void*, size_t, int, int, Communicator* on, HipHandle stream) {
  return enqueue(on, stream);
}
// As in RCCL, it is made of the public functions.
int all_to_all_v(const void*, const size_t* counts, const size_t*, void*, const size_t*,
                 const size_t*, int type, Communicator* on, HipHandle stream) {
  nccl<kGroupStart>();
  for (int peer = 0; peer < on->ranks; peer++) {
    nccl<kSend>(nullptr, counts[peer], type, peer, on, stream);
  }
  return nccl<kGroupEnd>();
}
int group_start() { return depth++, 0; }
int group_end() { return --depth ? 0 : flush(); }
int init_rank(Communicator** made, int ranks, UniqueId id, int rank) {
  EXPECT(id.bytes[0] == 'i' && id.bytes[127] != 0);
  *made = new Communicator{rank, ranks};
  return 0;
}
int init_all(Communicator** made, int ranks, const int*) {
  for (int rank = 0; rank < ranks; rank++) made[rank] = new Communicator{rank, ranks};
  return 0;
}
int split(Communicator*, int, int, Communicator** made, void*) {
  *made = new Communicator{0, 1};
  return 0;
}
int destroy(Communicator* communicator) { return delete communicator, 0; }
int count(Communicator* communicator, int* ranks) { return *ranks = communicator->ranks, 0; }
int user_rank(Communicator* communicator, int* rank) { return *rank = communicator->rank, 0; }

}  // namespace

void** rccl_slots() {
  static struct {
    uint64_t size = sizeof *this;
    void* slots[37]{};
  } table;
  [[maybe_unused]] static const bool offered = [] {
    const auto set = [](auto* function, auto... slots) {
      ((table.slots[slots] = reinterpret_cast<void*>(function)), ...);
    };
    set(plain, kAllGather, kAllToAll);
    set(with_operation_or_root, kAllReduce, kBroadcast, kGather, kReduceScatter, kScatter);
    set(reduce, kReduce);
    set(transfer, kSend, kRecv);
    set(all_to_all_v, kAllToAllv);
    set(group_start, kGroupStart);
    set(group_end, kGroupEnd);
    set(init_rank, kCommInitRank);
    set(init_all, kCommInitAll);
    set(split, kCommSplit);
    set(destroy, kCommDestroy);
    set(count, kCommCount);
    set(user_rank, kCommUserRank);
    offer_table("rccl", &table);
    return true;
  }();
  return table.slots;
}
