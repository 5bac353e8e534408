#include "interrupt.h"

#include <nanobind/nanobind.h>

#include <csignal>

namespace rabbet::python {
namespace {

namespace nb = nanobind;

std::atomic<bool> interrupted;
std::atomic<unsigned long> main_thread;
std::atomic<PyOS_sighandler_t> pythons_handler;

void on_interrupt(int signal) {
  interrupted = true;
  pythons_handler.load()(signal);
}

}  // namespace

void watch_interrupts() {
  const nb::module_ signal = nb::module_::import_("signal");
  if (!signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"))) return;
  const PyOS_sighandler_t current = PyOS_getsig(SIGINT);
  // Any handler but the one first seen may be another library's, which calls ours in turn.
  if (current == SIG_IGN || current == SIG_DFL || (pythons_handler && current != pythons_handler))
    return;
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pythons_handler = current;
  PyOS_setsig(SIGINT, on_interrupt);
}

const std::atomic<bool>* interrupt_flag() {
  if (PyThread_get_thread_ident() != main_thread) return nullptr;
  interrupted.store(false, std::memory_order_relaxed);
  return &interrupted;
}

}  // namespace rabbet::python
