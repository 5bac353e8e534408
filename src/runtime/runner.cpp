#include "runtime/runner.h"

#include <random>

#include "base/error.h"
#include "base/scope_exit.h"
#include "base/watch.h"
#include "compile/footprint.h"

namespace rabbet {

// Surrounds a run of the outermost frame. With a memory limit the ledger holds the run to it, and
// afterwards no plan stays alive through this runner. A run that `measures` keeps its path.
class Runner::Accounting {
 public:
  Accounting(Runner& runner, bool measures) : runner_(runner) {
    if (measures || runner.compiler_.memory_limit() > 0) open_.emplace(runner.ledger_);
    runner.outermost_.ledger = open_ ? &runner.ledger_ : nullptr;
    runner.outermost_.measures = measures;
  }
  ~Accounting() {
    runner_.binding_.release();
    if (!open_ || runner_.outermost_.measures) return;
    runner_.outermost_.forget_path();
    for (Frame& frame : runner_.inner_) frame.forget_path();
  }
  Accounting(const Accounting&) = delete;
  Accounting& operator=(const Accounting&) = delete;

 private:
  Runner& runner_;
  Budget::Scope nothing_outer_{nullptr};
  std::optional<Ledger::Open> open_;
};

Runner::Runner(Compiler& compiler, PlanCache& cache, std::optional<uint64_t> seed,
               std::optional<double> timeout)
    : compiler_(compiler),
      cache_(cache),
      seed_(seed),
      timeout_(timeout),
      ledger_(compiler, cache, {[this] { shed(); }, [this] { return weight_bytes(); }}),
      outermost_(compiler, cache, *this),
      random_(seed ? *seed : std::random_device()()) {}

void Runner::run(const SignatureFunction& signature, std::span<const Tensor> inputs,
                 std::span<Tensor> outputs, State& state, const std::atomic<bool>* cancel) {
  if (outputs.size() != signature.outputs().size()) {
    fail(Error::Kind::argument, "expected {} outputs, found {}", signature.outputs().size(),
         outputs.size());
  }
  const Watch watch(cancel, timeout_);
  const Accounting accounting(*this, false);
  const uint64_t random_before = random_;
  try {
    const auto types = start(signature, inputs, state);
    outermost_.finish(binding_.results(types, outermost_.path().back()->updated, outputs, state));
    binding_.commit(outputs);
  } catch (...) {
    random_ = random_before;
    throw;
  }
  state.commit();
}

void Runner::rehearse(const SignatureFunction& signature, std::span<const Tensor> inputs,
                      State& state) {
  const Watch watch(nullptr, timeout_);
  const Accounting accounting(*this, false);
  outermost_.keeps_segments = true;
  const ScopeExit undo([this, random_before = random_] {
    outermost_.keeps_segments = false;
    random_ = random_before;
  });
  const auto types = start(signature, inputs, state);
  const std::vector<Tensor> outputs(signature.outputs().size());
  try {
    outermost_.finish(binding_.results(types, outermost_.path().back()->updated, outputs, state));
  } catch (const Error& error) {
    // A made-up index may be out of range. All is planned and allocated by then.
    if (error.kind() != Error::Kind::argument) throw;
  }
}

void Runner::plan(const SignatureFunction& signature, std::span<const Tensor> inputs,
                  const State& state) {
  const Watch watch(nullptr, timeout_);
  const Accounting accounting(*this, true);
  start(signature, inputs, state);
}

std::span<const Type> Runner::start(const SignatureFunction& signature,
                                    std::span<const Tensor> inputs, const State& state) {
  blocks_.start_run();
  try {
    return outermost_.start(signature, binding_.operands(signature, inputs, state));
  } catch (const Error& error) {
    signature.blame_named_axes(inputs, error);
    throw;
  }
}

void Runner::shed() {
  outermost_.shed(false);
  for (size_t i = 0; i < inner_.size(); ++i) inner_[i].shed(i >= depth_);
}

int64_t Runner::weight_bytes() const {
  std::vector<std::shared_ptr<const Segment>> all(outermost_.path().begin(),
                                                  outermost_.path().end());
  for (size_t i = 0; i < depth_; ++i)
    all.insert(all.end(), inner_[i].path().begin(), inner_[i].path().end());
  return footprint_of(all, compiler_).weight_bytes;
}

void Runner::run(const Function& function, Tensors inputs, const Placer& place) {
  check_watch();
  if (depth_ == inner_.size()) inner_.emplace_back(compiler_, cache_, *this);
  Frame& frame = inner_[depth_];
  frame.outer = depth_ == 0 ? &outermost_ : &inner_[depth_ - 1];
  frame.ledger = outermost_.ledger;
  ++depth_;
  const ScopeExit leave([this] { --depth_; });

  const auto types = frame.start(function, inputs);
  frame.finish(place(types, frame.path().back()->updated));
}

std::vector<Tensor> Runner::run(const Function& function, const SignatureFunction& signature,
                                std::span<const Tensor> inputs, const State& state) {
  const Accounting accounting(*this, false);
  return run_into_new(function, binding_.operands(signature, inputs, state));
}

std::vector<Tensor> Runner::run_into_new(const Function& function, Tensors inputs) {
  std::vector<Tensor> results;
  std::vector<const Tensor*> made;
  run(function, inputs, [&](std::span<const Type> types, std::span<const Slot> /*updated*/) {
    for (const Type& type : types) results.emplace_back(type.dtype, type.shape);
    for (const Tensor& result : results) made.push_back(&result);
    return Tensors(made);
  });
  return results;
}

std::shared_ptr<std::byte> Runner::allocate(int64_t bytes) {
  // The heap recycles smaller ones, and larger ones are too much to hold between runs.
  constexpr int64_t kLeastPooled = 64 << 10, kMostPooled = 8 << 20;
  const bool pooled = outermost_.ledger == nullptr && bytes >= kLeastPooled && bytes <= kMostPooled;
  return pooled ? blocks_.take(bytes) : allocate_charged(bytes);
}

// SplitMix64.
uint64_t Runner::random() {
  uint64_t bits = random_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace rabbet
