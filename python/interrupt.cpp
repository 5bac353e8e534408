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
std::atomic<PyOS_sighandler_t> pythons_handler;

void on_interrupt(int signal) {
  pythons_handler.load()(signal);
  if (Flag* flag = target; flag != nullptr && !flag->exchange(true)) raised = flag;
}

// Puts our handler in front of Python's. Notebooks and asyncio set theirs again and again.
void install_handler() {
  static std::chrono::steady_clock::time_point checked;
  const auto now = std::chrono::steady_clock::now();
  if (now - checked < std::chrono::milliseconds(1)) return;
  checked = now;
  const PyOS_sighandler_t current = PyOS_getsig(SIGINT);
  // Any handler but the one first seen is ours, or another library's that calls ours in turn.
  if (current == SIG_IGN || current == SIG_DFL || (pythons_handler && current != pythons_handler))
    return;
  const nb::module_ signal = nb::module_::import_("signal");
  if (!signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"))) return;
  pythons_handler = current;
  PyOS_setsig(SIGINT, on_interrupt);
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
