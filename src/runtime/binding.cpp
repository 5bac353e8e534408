#include "runtime/binding.h"

#include <algorithm>
#include <utility>

#include "backend/memory_space.h"
#include "base/error.h"
#include "formats/containers.h"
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

// Otherwise the output is written where it lies.
bool is_replaced(const Tensor& output) { return !output || output.kind() != Tensor::Kind::array; }

}  // namespace

std::span<const Tensor* const> Binding::operands(const SignatureFunction& signature,
                                                 std::span<const Tensor> inputs,
                                                 const State& state) {
  if (inputs.size() > signature.inputs().size()) {
    fail(Error::Kind::argument, "expected {} inputs, found {}", signature.source().inputs.size(),
         inputs.size());
  }
  signature_ = &signature;
  input_copies_.resize(signature.inputs().size());
  operands_.assign(input_copies_.size(), &kAbsent);
  for (size_t i = 0; i < inputs.size(); ++i) operands_[i] = bind_input(i, inputs[i]);
  for (size_t i = 0; i < state.size(); ++i) operands_.push_back(&state.now(i));
  for (size_t i = 0; i < input_copies_.size() && signature.input_containers() > 0; ++i) {
    if (is_container(signature.inputs()[i]))
      operands_.push_back(objects_.empty() ? &kAbsent : &objects_[i].second);
  }
  return operands_;
}

const Tensor* Binding::bind_input(size_t i, const Tensor& input) {
  const TensorInfo& info = signature_->inputs()[i];
  check_data(input, info);
  if (input && (!input.holds_numbers() || info.kind != Tensor::Kind::array)) {
    objects_.resize(input_copies_.size());
    objects_[i] = take_apart(input, info, strings());
    return &objects_[i].first;
  }
  if (is_aligned(input)) return &input;
  const Tensor& copy = input_copies_[i].fit(input.dtype(), input.shape());
  copy_tensor(input, copy);
  return &copy;
}

std::span<const Tensor* const> Binding::results(std::span<const Type> types,
                                                std::span<const Slot> updated,
                                                std::span<const Tensor> outputs, State& state) {
  output_copies_.resize(outputs.size());
  made_.resize(outputs.size() + signature_->output_containers());
  results_.clear();
  taken_.clear();
  taken_.reserve(operands_.size() + outputs.size());
  for (const Tensor* operand : operands_) taken_.emplace_back(*operand);
  for (size_t i = 0; i < outputs.size(); ++i)
    results_.push_back(bind_output(i, outputs[i], types[i], i < updated.size() ? updated[i] : -1));
  for (size_t i = 0; i < state.size(); ++i)
    results_.push_back(&state.next(i, types[results_.size()]));
  for (Tensor& second : std::span(made_).subspan(outputs.size())) {
    second = new_output(types[results_.size()]);
    results_.push_back(&second);
  }
  return results_;
}

const Tensor* Binding::bind_output(size_t i, const Tensor& output, const Type& type, Slot updated) {
  const TensorInfo& info = signature_->outputs()[i];
  const auto reject = [&](const std::string& expected) {
    fail(Error::Kind::argument, "the tensor for output '{}' does not fit: expected {}, found {}",
         info.name, expected, described(output));
  };
  if (output && output.kind() != info.kind) reject(text(info));
  if (is_replaced(output)) return &(made_[i] = new_output(type));
  if (output.dtype() != in_public(type.dtype) || output.shape() != type.shape) reject(text(type));
  check_data(output, info);
  if (output.holds_numbers() && is_aligned(output) && take(Occupied(output), updated))
    return &output;
  return &output_copies_[i].fit(type.dtype, type.shape);
}

void Binding::commit(std::span<Tensor> outputs) {
  // This may fail, so it comes before any output is replaced.
  for (size_t i = 0, seconds = outputs.size(); i < outputs.size(); ++i) {
    const TensorInfo& info = signature_->outputs()[i];
    const Tensor& second = is_container(info) ? made_[seconds++] : kAbsent;
    if (!is_replaced(outputs[i])) {
      if (!outputs[i].holds_numbers()) strings().spell(*results_[i], outputs[i]);
    } else if (second || made_[i].dtype() == kInterned) {
      made_[i] = put_together({made_[i], second}, info, strings());
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_replaced(outputs[i])) {
      outputs[i] = std::exchange(made_[i], {});
    } else if (results_[i] != &outputs[i] && outputs[i].holds_numbers()) {
      copy_tensor(*results_[i], outputs[i]);
    }
  }
}

void Binding::release() noexcept {
  made_.clear();
  objects_.clear();
  strings_.reset();
}

StringTable& Binding::strings() {
  static const StringTable kNoStrings;
  if (!strings_) {
    const StringTable* own = signature_->source().strings.get();
    strings_.emplace(own != nullptr ? *own : kNoStrings, signature_->limits().tensor_bytes);
  }
  return *strings_;
}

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
