#pragma once

namespace wavespan {

// True when the main thread has left by pthread_exit and every other thread of the application has
// ended. Untraced, the process would now exit; our threads must not keep it alive.
bool only_collector_threads_remain();

}  // namespace wavespan
