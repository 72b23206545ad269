// While any tracer's callback is installed, HIP 7.2 reads a graph's kernel names when it handles
// the end of a launch, on HSA's handler thread. It also reads the launch's stream. This keeps both
// alive, and the names still, until then.
#pragma once

#include <cstdint>
#include <string_view>

namespace wavespan::hip_graph_names {

// What a function does to the executable graph, or the stream, that is its first argument.
enum class Use : std::uint8_t { kNone, kLaunches, kChanges, kSwitchesNode, kDestroysStream };
Use use_of(std::string_view function) noexcept;

void patch_runtime();

// Around each such call, on its thread. They are needed while paused too.
void begin(Use use, const char* arguments) noexcept;
void end() noexcept;

}  // namespace wavespan::hip_graph_names
