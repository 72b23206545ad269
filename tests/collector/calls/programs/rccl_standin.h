#pragma once
#include "hip_api.h"

struct Communicator;
struct UniqueId {
  char bytes[128];
};

// clang-format off
enum RcclSlot {
  kAllGather, kAllReduce, kAllToAll, kAllToAllv, kBroadcast, kGather, kReduce, kReduceScatter,
  kScatter, kSend, kRecv, kGroupStart = 13, kGroupEnd, kCommInitRank = 17, kCommInitAll,
  kCommDestroy = 21, kCommSplit = 23, kCommCount = 27, kCommUserRank = 29,
};
// clang-format on

void** rccl_slots();
// The program supplies it.
void launch_collective_kernel(HipHandle stream);

template <RcclSlot kSlot, class... Arguments>
int nccl(Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(rccl_slots()[kSlot])(arguments...);
}
