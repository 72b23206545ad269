#pragma once
#include "hip_api.h"

struct Communicator;
struct UniqueId {
  char bytes[128];
};

// clang-format off
enum RcclSlot {
  kAllReduce = 1, kGroupStart = 13, kCommInitRank = 17, kCommCount = 27, kCommUserRank = 29,
  kAlltoAll = 41, kAlltoAllv, kCommRevoke, kCommGetUniqueId, kCommGrow, kOfTheFuture, kSlots
};
// clang-format on

void** rccl_slots();
// The program supplies it.
[[gnu::weak]] void launch_collective_kernel(HipHandle stream);

template <RcclSlot kSlot, class... Arguments>
int nccl(Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(rccl_slots()[kSlot])(arguments...);
}
