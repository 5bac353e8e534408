#include "runtime/model.h"

#include "base/poll.h"
#include "base/watch.h"
#include "formats/folder.h"

namespace rabbet {
namespace {

Tensors by_name(const std::vector<TensorInfo>& infos, std::vector<Tensor> tensors) {
  Tensors named;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i]) named.emplace(infos[i].name, std::move(tensors[i]));
  }
  return named;
}

}  // namespace

Tensors run_by_name(const SignatureFunction& signature, const Tensors& inputs,
                    const Tensors& outputs,
                    const std::function<void(std::span<const Tensor>, std::span<Tensor>)>& run) {
  return guarded([&] {
    const std::vector<Tensor> operands = signature.order_inputs(inputs);
    std::vector<Tensor> results = signature.order_outputs(outputs);
    // Nothing may fail once the run has changed the state.
    Tensors named;
    for (const TensorInfo& info : signature.outputs()) named.try_emplace(info.name);
    run(operands, results);
    for (size_t i = results.size(); i-- > 0;)
      named[signature.outputs()[i].name] = std::move(results[i]);
    return named;
  });
}

Model::Impl::Shared::Shared(const Options& options, const Source& source)
    : compiler(options, &source), state(source, compiler.state_home()) {}

Model::Impl::Admission::Admission(Shared& shared) : shared_(shared) {
  const int64_t limit = shared.compiler.memory_limit();
  if (limit == 0) return;
  const int64_t room = limit - *shared.cache.weight_bytes - shared.cache.plan_bytes();
  const int64_t each = shared.largest_run;
  // One more is left for the run whose turn it is.
  const int64_t runs = ++shared.callers + 1;
  has_room = each >= 0 && each <= room / runs;
}

Model::Impl::Admission::~Admission() {
  if (shared_.compiler.memory_limit() > 0) --shared_.callers;
}

void Model::Impl::Admission::note(int64_t run_bytes) const {
  int64_t largest = shared_.largest_run;
  while (largest < run_bytes && !shared_.largest_run.compare_exchange_weak(largest, run_bytes)) {
  }
}

Model::Impl::Loan::Loan(Impl& model, const std::atomic<bool>* cancel)
    : model_(model), admission_(*model.shared), stateful_(!model.signature.source().state.empty()) {
  if (stateful_ || !admission_.has_room) {
    const Watch watch(cancel);
    turn_ = lock_watched(model.shared->turn);
  }
  if (const std::lock_guard lock(model.pool_mutex); !model.pool.empty()) {
    taken_.splice(taken_.begin(), model.pool, model.pool.begin());
  }
  if (taken_.empty()) taken_.push_back(model.new_runner());
}

Model::Impl::Loan::~Loan() {
  admission_.note(runner().ledger().peak_bytes());
  // Each signature has a pool of its own, and there may be no room for them all.
  if (!admission_.has_room && model_.shared.use_count() > 1) runner().outermost().shed(true);
  const std::lock_guard lock(model_.pool_mutex);
  model_.pool.splice(model_.pool.begin(), taken_);
}

Model::Impl::Impl(std::shared_ptr<const Source> source, const Options& options,
                  std::shared_ptr<Shared> shared)
    : options(options),
      signature(std::move(source), options.extra_outputs, options.limits),
      shared(shared ? std::move(shared) : std::make_shared<Shared>(options, signature.source())) {
  if (options.timeout && !(*options.timeout > 0)) {
    fail(Error::Kind::argument, "timeout: expected more than 0 seconds, found {}",
         *options.timeout);
  }
  for (const auto& [key, inputs, outputs] : signature.source().signatures) {
    signatures.push_back({key, inputs, outputs});
  }
}

Model::Model(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

Model::Model(const std::string& path, const Options& options)
    : Model(guarded([&] { return load_with(path, options, {}); })) {}

Model load_with(const std::string& path, const Options& options, const SourceOptions& given) {
  std::vector files{path};
  const NamedFiles named(files);
  auto impl = std::make_shared<Model::Impl>(open_model(path, options, given), options);
  impl->shared->files = std::move(files);
  return Model(std::move(impl));
}

Model::Model(std::span<const std::byte> bytes, const Options& options)
    : Model(guarded([&] { return std::make_shared<Impl>(open_model(bytes, options), options); })) {}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->signature.source().inputs; }

const std::vector<TensorInfo>& Model::optional_inputs() const {
  return impl_->signature.source().defaults;
}

const std::vector<TensorInfo>& Model::outputs() const { return impl_->signature.outputs(); }

const std::vector<std::string>& Model::files() const { return impl_->shared->files; }

const std::map<std::string, std::string>& Model::metadata() const {
  return impl_->signature.source().metadata;
}

const std::vector<Model::Signature>& Model::signatures() const { return impl_->signatures; }

Model Model::signature(const std::string& key) const {
  return Model(guarded([&] {
    Options options = impl_->options;
    options.extra_outputs.clear();
    return std::make_shared<Impl>(impl_->signature.source().entered_by(key), options,
                                  impl_->shared);
  }));
}

Model Model::resizable() const {
  return Model(guarded([&] {
    auto twin =
        std::make_shared<Impl>(impl_->signature.shared_source(), impl_->options, impl_->shared);
    twin->signature.free_inputs();
    return twin;
  }));
}

Tensors Model::run(const Tensors& inputs, const Tensors& outputs) const {
  return run_by_name(impl_->signature, inputs, outputs,
                     [this](auto given, auto results) { run(given, results); });
}

void Model::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                const std::atomic<bool>* cancel) const {
  guarded([&] {
    Impl::Loan loan(*impl_, cancel);
    loan.runner().run(impl_->signature, inputs, outputs, loan.state(), cancel);
  });
}

void Model::prepare(const Shapes& shapes, const Tensors& inputs) const {
  guarded([&] {
    const Watch watch(nullptr, impl_->options.timeout);
    const std::vector<Tensor> operands = impl_->signature.fill_inputs(inputs, shapes);
    Impl::Loan loan(*impl_, nullptr);
    loan.runner().rehearse(impl_->signature, operands, loan.state());
  });
}

void Model::reset() const {
  guarded([&] {
    const auto turn = lock_watched(impl_->shared->turn);
    impl_->shared->state.reset();
    const std::lock_guard lock(impl_->pool_mutex);
    for (const auto& runner : impl_->pool) runner->reset_random();
  });
}

void Model::reset(size_t first, size_t count) const {
  guarded([&] {
    const auto turn = lock_watched(impl_->shared->turn);
    impl_->shared->state.reset(first, count);
  });
}

Tensors Model::fill_inputs(const Tensors& inputs, const Shapes& shapes) const {
  const SignatureFunction& signature = impl_->signature;
  return guarded(
      [&] { return by_name(signature.inputs(), signature.fill_inputs(inputs, shapes)); });
}

const char* version() { return RABBET_VERSION; }

}  // namespace rabbet
