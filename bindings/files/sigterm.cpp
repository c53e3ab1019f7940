#include "files/sigterm.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace snugbatch::detail {
namespace {

// There is no lock, since a signal handler cannot take one, and a fork would copy it.
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): a signal handler sees nothing else.
std::atomic<pid_t> owner = 0;  // A forked child inherits the other two, which mean nothing there.
std::atomic<int> delays = 0;
std::atomic<bool> waiting = false;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

bool replace_handler(sighandler_t expected, sighandler_t handler) {
  struct sigaction action{};
  if (::sigaction(SIGTERM, nullptr, &action) != 0 || action.sa_handler != expected) return false;
  action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  return ::sigaction(SIGTERM, &action, nullptr) == 0;
}

void hold_back(int /*signal*/) {
  waiting = true;
  if (owner == ::getpid() && delays > 0) return;
  waiting = false;
  // A handler that the program installed meanwhile may call this one. It then decides what happens.
  if (replace_handler(hold_back, SIG_DFL)) ::kill(::getpid(), SIGTERM);
}

}  // namespace

SigtermDelay::SigtermDelay() {
  if (const pid_t before = owner.exchange(::getpid()); before != 0 && before != ::getpid()) {
    delays = 0;
    waiting = false;
  }
  ++delays;
  // By default, SIGTERM does not end process 1, such as the first process of a container.
  if (::getpid() != 1) replace_handler(SIG_DFL, hold_back);
}

SigtermDelay::~SigtermDelay() {
  if (--delays > 0) return;
  const bool was_ours = replace_handler(hold_back, SIG_DFL);
  if (waiting.exchange(false) && was_ours) ::kill(::getpid(), SIGTERM);
}

bool sigterm_is_waiting() { return waiting; }

}  // namespace snugbatch::detail
