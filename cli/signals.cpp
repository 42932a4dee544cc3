#include "signals.h"

#include <csignal>
#include <thread>

#include <pthread.h>

#include "io/staged_output.h"

namespace transom::cli {
namespace {

/// Runs on a thread of its own, because a signal handler could not remove a folder.
void end_on(sigset_t signals) {
  int received = 0;
  if (sigwait(&signals, &received) != 0) return;
  const auto frozen = StagedOutput::discard_all();
  // Dying of the signal is what tells a shell to stop its script too.
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(received);
}

}  // namespace

void handle_signals() {
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited {};
    sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaddset(&signals, number);  // As under nohup.
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(end_on, signals).detach();
}

}  // namespace transom::cli
