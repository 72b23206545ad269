// main() hands over to a thread that is named like the collector's, and leaves. The thread waits
// until the collector has twice looked for the program's threads. Usage: PROGRAM exit|return
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "expect.h"

static std::atomic<int> looks;

// Of the status of a process whose main thread has ended.
extern "C" ssize_t pread64(int file, void* bytes, size_t room, off_t offset) {
  const ssize_t got = syscall(SYS_pread64, file, bytes, room, offset);
  looks += got > 0 && memmem(bytes, got, ") Z ", 4);
  return got;
}

int main(int, char** argv) {
  reinterpret_cast<void (*)(const char*)>(dlsym(RTLD_DEFAULT, "roctxMarkA"))("starting");
  std::thread([exits = !strcmp(argv[1], "exit")] {
    pthread_setname_np(pthread_self(), "wavespan-timer");
    while (looks < 2) usleep(1000);
    puts("finished");
    if (exits) exit(7);
  }).detach();
  pthread_exit(nullptr);
}
