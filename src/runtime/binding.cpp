#include "runtime/binding.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/watch.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

// The heap recycles the last run's.
Tensor new_output(const Type& type) {
  const std::shared_ptr<std::byte> block = allocate_on_heap(type.bytes());
  return {type.dtype, type.shape, block.get(), block};
}

const Tensor kAbsent;

uintptr_t address(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); }

bool is_aligned(const Tensor& tensor) {
  return (address(tensor) & (size_of(tensor.dtype()) - 1)) == 0;
}

void check_data(const Tensor& tensor, const TensorInfo& info) {
  if (tensor.size() > 0 && !tensor.data() && !tensor.device()) {
    fail(Error::Kind::argument, "the tensor given for '{}' has no data", info.name);
  }
}

void copy(const Tensor& from, const Tensor& to) {
  if (from.size() > 0) std::memcpy(to.data(), from.data(), from.bytes());
}

}  // namespace

State::State(const Source& source) : now(source.state.size()), next(now.size()) {
  reset(source);
  for (size_t i = 0; i < now.size(); ++i) next[i].fit(now[i].tensor.dtype(), now[i].tensor.shape());
}

void State::reset(const Source& source, size_t first, size_t count) {
  if (first > now.size() || count > now.size() - first) {
    fail(Error::Kind::argument, "cannot clear {} tensors from number {} on: the state has {}",
         count, first, now.size());
  }
  for (size_t i = first; i < first + count; ++i) {
    const Tensor fresh = source.state[i].load();
    copy(fresh, next[i].fit(fresh.dtype(), fresh.shape()));
  }
  for (size_t i = first; i < first + count; ++i) std::swap(now[i], next[i]);
}

Session::Session(const Entry& entry, Compiler& compiler, PlanCache& cache,
                 std::optional<uint64_t> seed, std::optional<double> timeout)
    : entry_(entry),
      seed_(seed),
      timeout_(timeout),
      runner_(compiler, cache, seed ? *seed : std::random_device()()),
      input_copies_(entry.inputs().size()),
      output_copies_(entry.outputs().size()),
      made_(entry.outputs().size()) {}

void Session::reset() {
  if (seed_) runner_.seed(*seed_);
}

void Session::plan(std::span<const Tensor> inputs, const State& state) {
  const Watch watch(nullptr, timeout_);
  const Runner::Accounting accounting(runner_, true);
  start(inputs, state);
}

std::span<const Type> Session::start(std::span<const Tensor> inputs, const State& state) {
  if (inputs.size() > input_copies_.size()) {
    fail(Error::Kind::argument, "expected {} inputs, found {}", entry_.source().inputs.size(),
         inputs.size());
  }
  operands_.assign(input_copies_.size(), &kAbsent);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    check_data(input, entry_.inputs()[i]);
    operands_[i] = is_aligned(input) ? &input : &input_copies_[i].fit(input.dtype(), input.shape());
    if (operands_[i] != &input) copy(input, *operands_[i]);
  }
  for (const Cell& cell : state.now) operands_.push_back(&cell.tensor);
  return runner_.outermost().start(entry_, operands_);
}

void Session::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, State& state,
                  const std::atomic<bool>* cancel) {
  if (outputs.size() != output_copies_.size()) {
    fail(Error::Kind::argument, "expected {} outputs, found {}", output_copies_.size(),
         outputs.size());
  }
  const Watch watch(cancel, timeout_);
  const Runner::Accounting accounting(runner_, false);
  const uint64_t seed = runner_.seed();
  try {
    finish(start(inputs, state), outputs, state);
  } catch (...) {
    runner_.seed(seed);
    std::fill(made_.begin(), made_.end(), Tensor());
    throw;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) {
      outputs[i] = std::exchange(made_[i], {});
    } else if (results_[i] != &outputs[i]) {
      copy(*results_[i], outputs[i]);
    }
  }
  state.now.swap(state.next);
}

void Session::finish(std::span<const Type> types, std::span<const Tensor> outputs, State& state) {
  results_.clear();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs[i];
    const Type& type = types[i];
    if (!output) {
      results_.push_back(&(made_[i] = new_output(type)));
      continue;
    }
    if (output.dtype() != type.dtype || output.shape() != type.shape) {
      fail(Error::Kind::argument, "the tensor for output '{}' does not fit: expected {}, found {}",
           entry_.outputs()[i].name, text(type), text(type_of(output)));
    }
    check_data(output, entry_.outputs()[i]);
    results_.push_back(can_write(output) ? &output
                                         : &output_copies_[i].fit(type.dtype, type.shape));
  }
  for (Cell& cell : state.next) {
    const Type& type = types[results_.size()];
    results_.push_back(&cell.fit(type.dtype, type.shape));
  }

  runner_.outermost().finish(results_);
}

bool Session::can_write(const Tensor& output) const {
  const uintptr_t first = address(output);
  const uintptr_t end = first + output.bytes();
  const auto overlaps = [&](const Tensor* other) {
    if (output.device() && output.device() == other->device()) {
      fail(Error::Kind::argument, "a tensor on a device is given as an output and again");
    }
    return first != 0 && address(*other) < end && first < address(*other) + other->bytes();
  };
  return is_aligned(output) && std::none_of(operands_.begin(), operands_.end(), overlaps) &&
         std::none_of(results_.begin(), results_.end(), overlaps);
}

}  // namespace rabbet
