// What `wavespan doctor` asks, so that it judges a driver as a recording would.
#include <cstdio>
#include <stdexcept>

#include "sampling/plan.h"

// Writes why the GPU would not be sampled with this method, or else an empty text.
extern "C" [[gnu::visibility("default")]] void wavespan_python_sampling_refusal(
    wavespan::hsa::Agent gpu, wavespan::pcs::Method method, char* text, std::size_t room) {
  using namespace wavespan;
  text[0] = '\0';
  try {
    sampling::Request request{Settings{}};
    request.method = method;
    if (const Agent* agent = agents::find(gpu)) sampling::plan_for(*agent, request);
  } catch (const std::exception& reason) {
    std::snprintf(text, room, "%s", reason.what());
  }
}
