#include "ir/constant.h"

#include <atomic>

#include "base/error.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

// A fold of at most this many elements is computed at once: shape arithmetic, above all.
constexpr int64_t kSmall = 64;
// A recipe of more steps is computed at once, which bounds recursion and repeated work.
constexpr int kMostSteps = 48;

uint64_t fresh_key() {
  static std::atomic<uint64_t> counter;
  return mix(1, ++counter);
}

std::vector<Tensor> compute(const Op& op, const std::vector<Constant>& operands) {
  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const Constant& operand : operands) tensors.push_back(operand.load());
  return evaluate(op, tensors);
}

}  // namespace

// One of `tensor`, `decode` and `op` gives the elements.
struct Constant::State {
  Type type;
  uint64_t key = 0;
  Tensor tensor;
  std::shared_ptr<const File> file;  // That `tensor` lies in, if any.
  std::function<Tensor()> decode;
  std::optional<Op> op;
  std::vector<Constant> operands;
  size_t result = 0;
  int steps = 0;
};

Constant Constant::stored(Type type, std::shared_ptr<const File> file, const std::byte* data) {
  Tensor tensor(type.dtype, type.shape, const_cast<std::byte*>(data), file);
  return Constant(std::make_shared<State>(
      State{std::move(type), fresh_key(), std::move(tensor), std::move(file)}));
}

Constant Constant::decoded(Type type, std::function<Tensor()> decode) {
  return Constant(std::make_shared<State>(
      State{.type = std::move(type), .key = fresh_key(), .decode = std::move(decode)}));
}

Constant Constant::of(Tensor tensor) {
  const std::string_view bytes(static_cast<const char*>(tensor.data()), tensor.bytes());
  const uint64_t key =
      mix(mix(std::hash<std::string_view>()(bytes), static_cast<uint64_t>(tensor.dtype())),
          tensor.shape());
  return Constant(std::make_shared<State>(State{type_of(tensor), key, std::move(tensor)}));
}

std::vector<Constant> Constant::fold(const Op& op, std::vector<Constant> operands,
                                     std::span<const Type> results) {
  int steps = 1;
  bool small = results[0].size() <= kSmall;
  for (const Constant& operand : operands) {
    steps += operand.state_->steps;
    small = small && !operand.state_->op && operand.type().size() <= kSmall * kSmall;
  }
  std::vector<Constant> constants;
  if (small || steps > kMostSteps) {
    for (Tensor& tensor : compute(op, operands)) constants.push_back(of(std::move(tensor)));
    return constants;
  }
  uint64_t key = hash(op);
  for (const Constant& operand : operands) key = mix(key, operand.key());
  for (size_t i = 0; i < results.size(); ++i) {
    constants.push_back(Constant(std::make_shared<State>(State{.type = results[i],
                                                               .key = mix(key, i),
                                                               .op = op,
                                                               .operands = operands,
                                                               .result = i,
                                                               .steps = steps})));
  }
  return constants;
}

const Type& Constant::type() const { return state_->type; }
uint64_t Constant::key() const { return state_->key; }

Constant::Strided Constant::view() const {
  const State& state = *state_;
  const Shape& shape = state.type.shape;
  if (const auto* op = state.op ? std::get_if<View>(&*state.op) : nullptr) {
    Strided whole = state.operands[0].view();
    whole.data += op->offset(whole.strides) * static_cast<int64_t>(size_of(state.type.dtype));
    whole.strides = op->strides(whole.strides);
    return whole;
  }
  if (state.op && std::holds_alternative<Reshape>(*state.op)) {
    Strided whole = state.operands[0].view();
    if (auto strides = reshaped_strides(state.operands[0].type().shape, whole.strides, shape)) {
      whole.strides = *std::move(strides);
      return whole;
    }
  }
  auto tensor = std::make_shared<Tensor>(state.op ? compute(*state.op, state.operands)[state.result]
                                         : state.decode ? state.decode()
                                                        : state.tensor);
  return {static_cast<const std::byte*>(tensor->data()), dense_strides(shape), tensor};
}

Tensor Constant::load() const {
  const auto& [dtype, shape] = state_->type;
  const auto aligned = [size = size_of(dtype)](const void* data) {
    return reinterpret_cast<uintptr_t>(data) % size == 0;
  };
  if (state_->tensor && aligned(state_->tensor.data())) return state_->tensor;
  const Strided source = view();
  if (aligned(source.data) && is_dense(shape, source.strides)) {
    return {dtype, shape, const_cast<std::byte*>(source.data), source.owner};
  }
  Tensor copy(dtype, shape);
  copy_strided(copy.data(), dense_strides(shape), source.data, source.strides, shape,
               size_of(dtype));
  return copy;
}

void Constant::release() const {
  const Tensor& tensor = state_->tensor;
  if (state_->file)
    state_->file->release({static_cast<const std::byte*>(tensor.data()), tensor.bytes()});
  for (const Constant& operand : state_->operands) operand.release();
}

}  // namespace rabbet
