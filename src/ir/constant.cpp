#include "ir/constant.h"

#include <atomic>

#include "base/allowance.h"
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

std::vector<Tensor> compute(const Op& op, std::span<const Constant> operands) {
  SmallVector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const Constant& operand : operands) tensors.push_back(operand.load());
  return evaluate(op, tensors);
}

}  // namespace

// One of `tensor`, `decode` and `op` gives the elements.
struct Constant::State {
  State(SharedType type, uint64_t key) : type(std::move(type)), key(key) {}

  SharedType type;
  uint64_t key;
  Tensor tensor;
  std::shared_ptr<const File> file;  // That `tensor` lies in, if any.
  std::function<Tensor()> decode;
  std::optional<Op> op;
  SmallVector<Constant, 2> operands;
  size_t result = 0;
  int steps = 0;
};

Constant Constant::stored(Type type, std::shared_ptr<const File> file, const std::byte* data) {
  auto state = std::make_shared<State>(share(std::move(type)), fresh_key());
  state->tensor =
      Tensor(state->type->dtype, state->type->shape, const_cast<std::byte*>(data), file);
  state->file = std::move(file);
  return Constant(std::move(state));
}

Constant Constant::decoded(Type type, std::function<Tensor()> decode) {
  auto state = std::make_shared<State>(share(std::move(type)), fresh_key());
  state->decode = std::move(decode);
  return Constant(std::move(state));
}

Constant Constant::of(Tensor tensor) {
  const std::string_view bytes(static_cast<const char*>(tensor.data()), tensor.bytes());
  const uint64_t key =
      mix(mix(std::hash<std::string_view>()(bytes), static_cast<uint64_t>(tensor.dtype())),
          tensor.shape());
  auto state = std::make_shared<State>(share(type_of(tensor)), key);
  state->tensor = std::move(tensor);
  return Constant(std::move(state));
}

SmallVector<Constant, 1> Constant::fold(const Op& op, std::span<const Constant> operands,
                                        std::span<const SharedType> results) {
  int steps = 1;
  bool small = results[0]->size() <= kSmall;
  for (const Constant& operand : operands) {
    steps += operand.state_->steps;
    small = small && !operand.state_->op && operand.type().size() <= kSmall * kSmall;
  }
  SmallVector<Constant, 1> constants;
  if (small || steps > kMostSteps) {
    if (!small) spend_folded(results[0]->bytes(), 1);
    for (Tensor& tensor : compute(op, operands)) constants.push_back(of(std::move(tensor)));
    return constants;
  }
  uint64_t key = hash(op);
  for (const Constant& operand : operands) key = mix(key, operand.key());
  for (size_t i = 0; i < results.size(); ++i) {
    auto state = std::make_shared<State>(results[i], mix(key, i));
    state->op = op;
    state->operands.append(operands.begin(), operands.end());
    state->result = i;
    state->steps = steps;
    constants.push_back(Constant(std::move(state)));
  }
  return constants;
}

const SharedType& Constant::shared_type() const { return state_->type; }
uint64_t Constant::key() const { return state_->key; }

Constant::Strided Constant::view() const {
  const State& state = *state_;
  const Shape& shape = state.type->shape;
  if (const auto* op = state.op ? std::get_if<View>(&*state.op) : nullptr) {
    Strided whole = state.operands[0].view();
    whole.data += op->offset(whole.strides) * static_cast<int64_t>(size_of(state.type->dtype));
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
  const auto& [dtype, shape] = type();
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
