// What happens when a signal asks the process to end.
#pragma once

#include <array>
#include <string>

namespace rabbet::cli {

// Gives those signals to a handler for as long as this lives. One that is ignored stays so.
class SignalHandlers {
 public:
  using Handler = void (*)(int);
  explicit SignalHandlers(Handler handler);
  SignalHandlers(const SignalHandlers&) = delete;
  ~SignalHandlers();

 private:
  std::array<Handler, 4> before_{};
};

// While this lives the signal waits, so that a file is not left half written.
class DeferredSignals {
 public:
  DeferredSignals();

 private:
  struct Raiser {
    ~Raiser();
  } raiser_;  // Destroyed once the handlers are back.
  SignalHandlers handled_;
};

// Defers the signal too, for long work that asks whether it has come. A read that waits then fails,
// and a pipe that nobody reads fails the write alone.
class StopRequest {
 public:
  StopRequest();
  ~StopRequest();

  static bool is_made();

 private:
  DeferredSignals deferred_;
  SignalHandlers::Handler on_broken_pipe_;
};

// Text that is written if a signal ends the process while this lives. They nest, and the innermost
// speaks first.
class LastWords {
 public:
  LastWords(int descriptor, std::string text);
  ~LastWords();

 private:
  static void speak(int signal);

  int descriptor_;
  std::string text_;
  const LastWords* outer_;
  SignalHandlers handled_{speak};
};

}  // namespace rabbet::cli
