// One of two ranks of a job on a newer RCCL. Usage: collectives CODE_OBJECT RANK
#include <cstring>

#include "expect.h"
#include "rccl_standin.h"

static HipHandle kernel;

void launch_collective_kernel(HipHandle stream) {
  uint64_t run_for = VGPU_RUN_FOR(1000), data = 0;
  void* args[] = {&run_for, &data};
  OK(hipModuleLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, stream, args, nullptr));
}

int main(int, char** argv) {
  enum { kInt8 = 0, kInt64 = 4, kBfloat16 = 9, kMax = 2 };
  const int rank = atoi(argv[2]);
  Communicator *world, *grown, *grown_without_id;
  UniqueId id;
  memset(id.bytes, 'i', sizeof id);
  OK(nccl<kCommInitRank>(&world, 2, id, rank));

  HipHandle module, stream;
  OK(hipModuleLoad(&module, argv[1]));
  OK(hipModuleGetFunction(&kernel, module, "alpha"));
  OK(hipStreamCreate(&stream));

  void* const data = nullptr;
  const size_t counts[] = {5, 6};
  EXPECT(nccl<kAllReduce>(data, data, 1ul << 33, kBfloat16, kMax, world, stream) == 7);
  OK(nccl<kAlltoAll>(data, data, 3ul, kInt8, world, stream));
  OK(nccl<kAlltoAllv>(data, counts, counts, data, counts, counts, kInt64, world, stream));

  OK(nccl<kCommGetUniqueId>(world, &id));
  OK(nccl<kCommGrow>(world, 3, &id, -1, &grown, nullptr));
  OK(nccl<kCommGrow>(world, 4, nullptr, -1, &grown_without_id, nullptr));
  OK(nccl<kAlltoAll>(data, data, 4ul, kInt8, grown, stream));
  OK(nccl<kAlltoAll>(data, data, 5ul, kInt8, grown_without_id, stream));
  EXPECT(nccl<kCommRevoke>(world, 0) == 5);
  OK(nccl<kOfTheFuture>());
  OK(hipDeviceSynchronize());
}
