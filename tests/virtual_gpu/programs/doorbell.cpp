// Writes packets 0 and 1, and rings with 1 + AHEAD. Usage: doorbell AHEAD
#include <sys/prctl.h>

#include "app.h"

int main(int, char** argv) {
  prctl(PR_SET_DUMPABLE, 0);  // an abort is expected, and needs no core file
  App app;
  Queue queue(app.gpus[0]);
  hsa_signal_t done = new_signal(2);
  auto* ring = static_cast<hsa_barrier_and_packet_t*>(queue.hsa->base_address);
  EXPECT(hsa_queue_add_write_index_relaxed(queue.hsa, 2) == 0);
  ring[0] = ring[1] = {HSA_PACKET_TYPE_BARRIER_AND, 0, 0, {}, 0, done};
  hsa_signal_store_screlease(queue.hsa->doorbell_signal, 1 + atoi(argv[1]));
  await(done);
  puts("done");
}
