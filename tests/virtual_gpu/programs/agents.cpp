// Prints the GPUs that the runtime finds, across a shutdown and a second start.
#include "app.h"

int main() {
  {
    App first;
  }
  App app;
  EXPECT(app.cpu.handle);
  for (hsa_agent_t gpu : app.gpus) {
    char name[64];
    OK(hsa_agent_get_info(gpu, HSA_AGENT_INFO_NAME, name));
    puts(name);
  }
}
