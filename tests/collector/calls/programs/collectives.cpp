// One of two ranks of a job. Usage: collectives CODE_OBJECT RANK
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
  enum { kInt8 = 0, kInt64 = 4, kFloat32 = 7, kBfloat16 = 9, kSum = 0, kMax = 2 };
  const int rank = atoi(argv[2]);
  Communicator *world, *other, *half, *local[2];
  UniqueId id;
  memset(id.bytes, 'i', sizeof id);
  OK(nccl<kCommInitRank>(&world, 2, id, rank));  // before anything is recorded
  id.bytes[127] = 'j';
  OK(nccl<kCommInitRank>(&other, 2, id, rank));

  HipHandle module, stream, second;
  OK(hipModuleLoad(&module, argv[1]));
  OK(hipModuleGetFunction(&kernel, module, "alpha"));
  OK(hipStreamCreate(&stream));
  OK(hipStreamCreate(&second));

  void* const data = nullptr;
  const size_t counts[] = {5, 6};
  OK(nccl<kAllReduce>(data, data, 1ul << 33, kBfloat16, kMax, world, stream));
  OK(nccl<kAllGather>(data, data, 2ul, kFloat32, world, stream));
  OK(nccl<kAllToAll>(data, data, 3ul, kInt8, world, stream));
  OK(nccl<kAllToAllv>(data, counts, counts, data, counts, counts, kInt64, world, stream));
  OK(nccl<kSend>(data, 4ul, kInt8, 1 - rank, world, stream));
  OK(nccl<kRecv>(data, 4ul, kInt8, 1 - rank, world, stream));
  OK(nccl<kBroadcast>(data, data, 5ul, kInt8, 1, world, stream));
  OK(nccl<kGather>(data, data, 6ul, kInt8, 0, world, stream));
  OK(nccl<kScatter>(data, data, 7ul, kInt8, 1, world, stream));
  OK(nccl<kReduce>(data, data, 8ul, kInt8, kMax, 1, world, stream));
  OK(nccl<kReduceScatter>(data, data, 9ul, kInt8, kSum, other, second));
  EXPECT(nccl<kAllGather>(data, data, 10ul, 99, nullptr, stream) != 0);

  OK(nccl<kCommSplit>(world, rank, 0, &half, nullptr));
  OK(nccl<kAllGather>(data, data, 11ul, kInt8, half, stream));

  OK(nccl<kCommInitAll>(local, 2, nullptr));
  OK(nccl<kGroupStart>());
  OK(nccl<kGroupStart>());
  OK(nccl<kAllGather>(data, data, 12ul, kInt8, local[0], stream));
  OK(nccl<kAllGather>(data, data, 13ul, kInt8, local[0], stream));
  OK(nccl<kGroupEnd>());
  OK(nccl<kAllGather>(data, data, 14ul, kInt8, local[1], second));
  OK(nccl<kGroupEnd>());
  OK(nccl<kCommDestroy>(half));

  launch_collective_kernel(stream);  // of no collective
  OK(hipDeviceSynchronize());
}
