// Things that happen at the worst moment.
#include <sys/time.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "launcher.h"
#include "scenes.h"

namespace {

// Only the thread that unblocks it gets the alarm.
void mask_alarm(int how) {
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  pthread_sigmask(how, &alarm, nullptr);
}

void exit_from_a_handler_in(const char* microseconds) {
  signal(SIGALRM, [](int) { exit(0); });
  const itimerval timer{{}, {0, atol(microseconds)}};
  mask_alarm(SIG_UNBLOCK);
  setitimer(ITIMER_REAL, &timer, nullptr);
}

// Then: the µs until a signal handler exits. An exit handler waits for another launching thread.
void exit_joins_a_launcher(char** arguments) {
  static std::atomic<bool> stop;
  static std::thread* worker;
  mask_alarm(SIG_BLOCK);
  OneGpu app(arguments[0]);
  Queue queue(app.gpu, 65536);
  void* args = app.kernarg(100);
  worker = new std::thread([&] {
    while (!stop) usleep(500);
    queue.dispatch(app.alpha, args);
  });
  atexit([] { stop = true, worker->join(); });
  queue.dispatch(app.alpha, args);
  exit_from_a_handler_in(arguments[1]);
  for (int i = 0; i < 50000; i++) queue.dispatch(app.alpha, args);
  for (;;) pause();
}

// The same, among kernels that share a signal, which an exit handler reads.
void exit_reads_a_shared_signal(char** arguments) {
  static hsa_signal_t shared;
  mask_alarm(SIG_BLOCK);
  OneGpu app(arguments[0]);
  Queue queue(app.gpu);
  void* args = app.kernarg(100);
  shared = new_signal(1L << 40);
  atexit([] { hsa_signal_load_relaxed(shared); });
  queue.dispatch(app.alpha, args, shared);
  exit_from_a_handler_in(arguments[1]);
  for (;;) queue.dispatch(app.alpha, args, shared);
}

// A second thread starts the runtime while the first one's hsa_shut_down waits for a kernel. It
// launches ten more.
void init_during_shut_down(char** arguments) {
  std::thread second;
  {
    OneGpu app(arguments[0]);
    (new Queue(app.gpu))->dispatch(app.alpha, app.kernarg(300 * kMs), {}, Queue::kInOrder, 1);
    second = std::thread([&] {
      usleep(50000);
      OneGpu again(arguments[0]);
      Queue queue(again.gpu);
      for (uint32_t grid = 2; grid <= 11; grid++) {
        queue.dispatch(again.alpha, again.kernarg(100), {}, Queue::kInOrder, grid);
      }
      finish(queue);
    });
  }
  second.join();
}

// Each of 2,500 kernels that share a signal goes with its queue before it can run. That is more
// than there are forwarders. Then one runs.
void queues_go_with_shared_signals(char** arguments) {
  OneGpu app(arguments[0]);
  void* args = app.kernarg(100);
  const hsa_signal_t shared = new_signal(10000);
  for (int round = 0; round < 2; round++) {
    Queue doomed(app.gpu);
    hold(doomed);
    for (int i = 0; i < 1250; i++) doomed.dispatch(app.alpha, args, shared);
  }
  Queue queue(app.gpu);
  queue.dispatch(app.alpha, args, shared);
  finish(queue);
  EXPECT(hsa_signal_load_scacquire(shared) == 9999);
}

}  // namespace

int main(int, char** argv) {
  return play(argv, {SCENE(exit_joins_a_launcher), SCENE(exit_reads_a_shared_signal),
                     SCENE(init_during_shut_down), SCENE(queues_go_with_shared_signals)});
}
