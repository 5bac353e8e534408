#include "runtime/binding.h"

#include <algorithm>
#include <utility>

#include "backend/memory_space.h"
#include "base/error.h"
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

}  // namespace

std::span<const Tensor* const> Binding::operands(const SignatureFunction& signature,
                                                 std::span<const Tensor> inputs,
                                                 const State& state) {
  if (inputs.size() > signature.inputs().size()) {
    fail(Error::Kind::argument, "expected {} inputs, found {}", signature.source().inputs.size(),
         inputs.size());
  }
  input_copies_.resize(signature.inputs().size());
  operands_.assign(input_copies_.size(), &kAbsent);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    check_data(input, signature.inputs()[i]);
    operands_[i] = is_aligned(input) ? &input : &input_copies_[i].fit(input.dtype(), input.shape());
    if (operands_[i] != &input) copy_tensor(input, *operands_[i]);
  }
  for (size_t i = 0; i < state.size(); ++i) operands_.push_back(&state.now(i));
  return operands_;
}

std::span<const Tensor* const> Binding::results(const SignatureFunction& signature,
                                                std::span<const Type> types,
                                                std::span<const Slot> updated,
                                                std::span<const Tensor> outputs, State& state) {
  output_copies_.resize(outputs.size());
  made_.resize(outputs.size());
  results_.clear();
  taken_.clear();
  taken_.reserve(operands_.size() + outputs.size());
  for (const Tensor* operand : operands_) taken_.emplace_back(*operand);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs[i];
    const Type& type = types[i];
    if (!output) {
      made_[i] = new_output(type);
      results_.push_back(&made_[i]);
      continue;
    }
    if (output.dtype() != type.dtype || output.shape() != type.shape) {
      fail(Error::Kind::argument, "the tensor for output '{}' does not fit: expected {}, found {}",
           signature.outputs()[i].name, text(type), text(type_of(output)));
    }
    check_data(output, signature.outputs()[i]);
    const bool direct =
        is_aligned(output) && take(Occupied(output), i < updated.size() ? updated[i] : -1);
    results_.push_back(direct ? &output : &output_copies_[i].fit(type.dtype, type.shape));
  }
  for (size_t i = 0; i < state.size(); ++i) {
    results_.push_back(&state.next(i, types[outputs.size() + i]));
  }
  return results_;
}

void Binding::commit(std::span<Tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) {
      outputs[i] = std::exchange(made_[i], {});
    } else if (results_[i] != &outputs[i]) {
      copy_tensor(*results_[i], outputs[i]);
    }
  }
}

void Binding::abandon() noexcept { std::fill(made_.begin(), made_.end(), Tensor()); }

Binding::Occupied::Occupied(const Tensor& tensor)
    : space(tensor.device() ? &tensor.device()->space : nullptr),
      first(tensor.device() ? tensor.device()->identity : address(tensor)),
      end(first + (tensor.device() ? 1 : tensor.bytes())) {}

bool Binding::take(Occupied output, Slot updated) {
  for (Slot i = 0; i < std::ssize(taken_); ++i) {
    const Occupied& other = taken_[i];
    const bool overlaps =
        other.first < output.end && output.first < other.end && other.space == output.space;
    if (overlaps && (i != updated || other.first != output.first)) return false;
  }
  taken_.push_back(output);
  return true;
}

}  // namespace rabbet
