#include "interrupt.h"

#include <nanobind/nanobind.h>
#include <pthread.h>

#include <cfenv>
#include <thread>
#include <utility>

namespace rabbet::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

std::atomic<unsigned long> main_thread;
thread_local Interrupt* innermost = nullptr;

// A fork holds the GIL while it waits for a plan that is being made, and that plan's poll would
// wait for the GIL. So each keeps out of the other's way.
std::atomic<int> forks, polls;

bool on_main_thread() { return PyThread_get_thread_ident() == main_thread; }

void before_fork() {
  ++forks;
  if (polls == 0 || on_main_thread()) return;
  const Unlocked unlocked;
  // Not for ever, since the handler may be waiting for this thread.
  constexpr int kMostMilliseconds = 1000;
  for (int waited = 0; polls > 0 && waited < kMostMilliseconds; ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void run_handlers() {
  if (PyErr_CheckSignals() < 0) throw nb::python_error();
  nb::module_::import_("rabbet._interrupts").attr("end_cancelled_task")();
}

}  // namespace

void prepare_interrupts() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    if (!on_main_thread()) polls = 0;
    main_thread = pthread_self();
    forks = 0;
  });
  nb::module_::import_("os").attr("register_at_fork")(
      "before"_a = nb::cpp_function(before_fork),
      "after_in_parent"_a = nb::cpp_function([] { --forks; }));
}

Interrupt::Interrupt() : outer_(std::exchange(innermost, this)) {}

Interrupt::~Interrupt() { innermost = outer_; }

void Interrupt::run(const std::function<void()>& work) {
  try {
    const Unlocked unlocked;
    on_main_thread() ? interruptible(poll, work) : work();
  } catch (const Error&) {
    if (!raised_) throw;
  }
  if (raised_) std::rethrow_exception(raised_);
}

bool Interrupt::poll() {
  if (!on_main_thread()) return false;
  ++polls;
  if (forks == 0) {
    // A kernel may be flushing denormals.
    femode_t mode{};
    fegetmode(&mode);
    fesetmode(FE_DFL_MODE);
    const nb::gil_scoped_acquire locked;
    try {
      run_handlers();
    } catch (...) {
      raise_later(std::current_exception());
    }
    fesetmode(&mode);
  }
  --polls;
  return innermost->raised_ != nullptr;
}

void Interrupt::raise_later(std::exception_ptr error) {
  if (innermost != nullptr) innermost->raised_ = std::move(error);
}

}  // namespace rabbet::python
