// The two calls of RCCL that matter to us and have no slot in its table.
#pragma once

namespace wavespan::calls::rccl {

using InitRankScalable = int (*)(void** made, int ranks, int rank, int id_count, const void* ids,
                                 void* config);
using SimulateGroupEnd = int (*)(void* estimate);

// Each records a call of `next`, which is RCCL's own function.
int init_rank_scalable(InitRankScalable next, void** made, int ranks, int rank, int id_count,
                       const void* ids, void* config);
int simulate_group_end(SimulateGroupEnd next, void* estimate);

}  // namespace wavespan::calls::rccl
