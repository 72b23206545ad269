#pragma once

#include <string>

namespace wavespan::control {

// Where this process's socket belongs: `/tmp/wavespan-UID/NAMESPACE-PID.sock`, or the same under
// /dev/shm. It makes the folder, and clears it of the sockets of processes that have ended.
// Empty if neither place gives a folder that is this user's alone.
std::string prepare_socket_path();

}  // namespace wavespan::control
