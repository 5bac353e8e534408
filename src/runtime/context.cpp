#include "base/watch.h"
#include "runtime/model.h"

namespace rabbet {

struct Context::Impl {
  explicit Impl(const std::shared_ptr<Model::Impl>& model)
      : model(model), runner(model->new_runner()), state(model->new_state()) {}

  std::shared_ptr<Model::Impl> model;
  std::unique_ptr<Runner> runner;
  State state;
  std::atomic_flag busy;
  std::atomic<bool> cancelled = false;
};

Context::Context(const Model& model)
    : impl_(guarded([&] { return std::make_unique<Impl>(model.impl_); })) {}

Context::Context(const Model& model, std::span<std::byte> arena) : Context(model) {
  impl_->runner->outermost().lent = arena;
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

namespace {

// Holds a context for one call.
class Claim {
 public:
  explicit Claim(std::atomic_flag& busy) : busy_(busy) {
    if (busy.test_and_set(std::memory_order_acquire)) {
      fail(Error::Kind::argument, "the context is already running: give each thread its own");
    }
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { busy_.clear(std::memory_order_release); }

 private:
  std::atomic_flag& busy_;
};

}  // namespace

void Context::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                  const std::atomic<bool>* cancel) {
  guarded([&] {
    const Claim claim(impl_->busy);
    impl_->cancelled.store(false, std::memory_order_relaxed);
    const Watch watch(&impl_->cancelled);
    impl_->runner->run(impl_->model->signature, inputs, outputs, impl_->state, cancel);
  });
}

Tensors Context::run(const Tensors& inputs, const Tensors& outputs) {
  return run_by_name(impl_->model->signature, inputs, outputs,
                     [this](auto given, auto results) { run(given, results); });
}

void Context::prepare(const Shapes& shapes, const Tensors& inputs) {
  guarded([&] {
    const Claim claim(impl_->busy);
    impl_->cancelled.store(false, std::memory_order_relaxed);
    const Watch watch(&impl_->cancelled, impl_->model->options.timeout);
    const SignatureFunction& signature = impl_->model->signature;
    impl_->runner->rehearse(signature, signature.fill_inputs(inputs, shapes), impl_->state);
  });
}

void Context::reset() {
  guarded([&] {
    const Claim claim(impl_->busy);
    impl_->state.reset();
    impl_->runner->reset_random();
  });
}

void Context::cancel() noexcept { impl_->cancelled = true; }

}  // namespace rabbet
