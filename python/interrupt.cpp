#include "interrupt.h"

#include <nanobind/nanobind.h>
#include <pthread.h>

#include <chrono>
#include <csignal>

namespace rabbet::python {
namespace {

namespace nb = nanobind;

Flag own_flag;
std::atomic<Flag*> target;  // What Ctrl-C is to set.
std::atomic<Flag*> raised;  // What it has set.
std::atomic<unsigned long> main_thread;
struct sigaction displaced;

void on_interrupt(int signal, siginfo_t* info, void* context) {
  // The displaced handler may be another library's, which calls ours in turn.
  static std::atomic<bool> inside;
  if (inside.exchange(true)) {
    PyErr_SetInterrupt();
    return;
  }
  if ((displaced.sa_flags & SA_SIGINFO) != 0) {
    displaced.sa_sigaction(signal, info, context);
  } else {
    displaced.sa_handler(signal);
  }
  inside = false;
  if (Flag* flag = target; flag != nullptr && !flag->exchange(true)) raised = flag;
}

// Puts our handler in front. Notebooks, asyncio and OpenCL compilers set theirs again and again.
void install_handler() {
  static std::chrono::steady_clock::time_point checked;
  const auto now = std::chrono::steady_clock::now();
  if (now - checked < std::chrono::milliseconds(1)) return;
  checked = now;
  struct sigaction current{};
  sigaction(SIGINT, nullptr, &current);
  if (current.sa_handler == SIG_IGN || current.sa_handler == SIG_DFL ||
      current.sa_sigaction == on_interrupt)
    return;
  const nb::module_ signal = nb::module_::import_("signal");
  if (!signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"))) return;
  displaced = current;
  current.sa_sigaction = on_interrupt;
  current.sa_flags |= SA_SIGINFO;
  sigaction(SIGINT, &current, nullptr);
}

}  // namespace

void prepare_interrupts() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = pthread_self();
    target = nullptr;
  });
}

Interrupt::Interrupt(Flag* stop) : flag_(stop) {
  // A run inside an operator of another ends with that one.
  if (PyThread_get_thread_ident() != main_thread || target != nullptr) return;
  install_handler();
  if (flag_ == nullptr) (flag_ = &own_flag)->store(false, std::memory_order_relaxed);
  target = flag_;
  armed_ = true;
}

Interrupt::~Interrupt() {
  if (!armed_) return;
  target = nullptr;
  if (raised.exchange(nullptr) == flag_) *flag_ = false;
}

}  // namespace rabbet::python
