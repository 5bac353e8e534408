#include "io/signals.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <tuple>

namespace rabbet::cli {
namespace {

constexpr std::array kEndingSignals{SIGINT, SIGTERM, SIGHUP, SIGXFSZ};

std::atomic<int> pending_signal = 0;
std::atomic<const LastWords*> innermost_words = nullptr;

}  // namespace

SignalHandlers::SignalHandlers(Handler handler) {
  for (size_t i = 0; i < kEndingSignals.size(); ++i) {
    before_[i] = std::signal(kEndingSignals[i], handler);
    if (before_[i] == SIG_IGN) std::signal(kEndingSignals[i], SIG_IGN);
  }
}

SignalHandlers::~SignalHandlers() {
  for (size_t i = 0; i < kEndingSignals.size(); ++i) std::signal(kEndingSignals[i], before_[i]);
}

DeferredSignals::DeferredSignals()
    : handled_([](int signal) {
        if (signal != SIGXFSZ) pending_signal = signal;  // That one is a failed write.
      }) {}

DeferredSignals::Raiser::~Raiser() {
  if (const int signal = pending_signal.exchange(0)) std::raise(signal);
}

StopRequest::StopRequest() : on_broken_pipe_(std::signal(SIGPIPE, SIG_IGN)) {
  for (const int signal : kEndingSignals) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    action.sa_flags &= ~SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

StopRequest::~StopRequest() { std::signal(SIGPIPE, on_broken_pipe_); }

bool StopRequest::is_made() { return pending_signal != 0; }

LastWords::LastWords(int descriptor, std::string text)
    : descriptor_(descriptor), text_(std::move(text)), outer_(innermost_words) {
  innermost_words = this;
}

LastWords::~LastWords() { innermost_words = outer_; }

void LastWords::speak(int signal) {
  for (const LastWords* words = innermost_words; words; words = words->outer_) {
    // A pipe that nobody reads must not keep the process alive.
    constexpr int kWaitMilliseconds = 100;
    pollfd target{words->descriptor_, POLLOUT};
    if (poll(&target, 1, kWaitMilliseconds) == 1)
      std::ignore = write(target.fd, words->text_.data(), words->text_.size());
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace rabbet::cli
