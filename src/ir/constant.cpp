#include "ir/constant.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/allowance.h"
#include "base/error.h"
#include "base/file.h"
#include "base/prefetch.h"
#include "base/watch.h"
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

// A table in a file, of which only the rows that `indices` name are read.
Tensor some_rows(const Constant& table, int64_t axis, const Tensor& indices) {
  const auto& [dtype, shape] = table.type();
  const Around rows(shape, axis);
  const std::optional<Constant::Stored> stored = table.find();
  if (!stored || stored->file->is_copy() || rows.outer != 1 || !is_dense(shape, stored->strides))
    return table.load();
  const size_t each = rows.inner * size_of(dtype);
  for (const int64_t index : to_integers(indices))
    stored->file->fetch(stored->range.subspan(checked_index(index, rows.extent) * each, each));
  return {dtype, shape, const_cast<std::byte*>(stored->data), stored->file};
}

std::vector<Tensor> compute(const Op& op, std::span<const Constant> operands) {
  if (const auto* gather = std::get_if<Gather>(&op)) {
    const Tensor indices = operands[1].load();
    return evaluate(op, std::array{some_rows(operands[0], gather->axis, indices), indices});
  }
  SmallVector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const Constant& operand : operands) tensors.push_back(operand.load());
  return evaluate(op, tensors);
}

// Turns the operand's first element and strides into those of a View or Reshape, if there are any.
bool follow(const Op& op, const Type& operand, const std::byte*& data, Dims& strides) {
  if (const auto* view = std::get_if<View>(&op)) {
    data += int64_t{view->offset(strides)} * static_cast<int64_t>(size_of(operand.dtype));
    strides = view->strides(strides);
    return true;
  }
  auto reshaped = reshaped_strides(operand.shape, strides, std::get<Reshape>(op).shape);
  if (!reshaped) return false;
  strides = *std::move(reshaped);
  return true;
}

bool only_addresses(const Op* op) {
  return op != nullptr &&
         (std::holds_alternative<View>(*op) || std::holds_alternative<Reshape>(*op));
}

File::Range reach(const Type& type, const std::byte* data, const Dims& strides) {
  if (type.size() == 0) return {};
  const auto size = static_cast<int64_t>(size_of(type.dtype));
  const std::byte *first = data, *end = data + size;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    (strides[axis] < 0 ? first : end) += (type.shape[axis] - 1) * strides[axis] * size;
  return {first, end};
}

}  // namespace

// One of `tensor`, `file`, `decode` and `op` gives the elements.
struct Constant::State {
  State(SharedType type, uint64_t key) : type(std::move(type)), key(key) {}

  SharedType type;
  uint64_t key;
  Tensor tensor;
  std::shared_ptr<const File> file;
  const std::byte* address = nullptr;  // In the file.
  std::function<Tensor()> decode;
  const BlockFormat* block_format = nullptr;
  Constant block_bytes;
  std::optional<Op> op;
  SmallVector<Constant, 2> operands;
  size_t result = 0;
  int steps = 0;
  mutable std::atomic<std::optional<bool>> finite;
};

Constant Constant::stored(Type type, std::shared_ptr<const File> file, const std::byte* data) {
  auto state = std::make_shared<State>(share(std::move(type)), fresh_key());
  state->file = std::move(file);
  state->address = data;
  return Constant(std::move(state));
}

Constant Constant::decoded(Type type, std::function<Tensor()> decode) {
  auto state = std::make_shared<State>(share(std::move(type)), fresh_key());
  state->decode = std::move(decode);
  return Constant(std::move(state));
}

Constant Constant::decoded(Type type, std::function<Tensor()> decode, const BlockFormat& format,
                           Constant bytes) {
  uint64_t key = mix(bytes.key(), reinterpret_cast<uintptr_t>(&format));
  key = mix(mix(key, static_cast<uint64_t>(type.dtype)), type.shape);
  auto state = std::make_shared<State>(share(std::move(type)), key);
  state->decode = std::move(decode);
  state->block_format = &format;
  state->block_bytes = std::move(bytes);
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

Constant Constant::fold(const Op& op, std::span<const Constant> operands, Shape shape,
                        std::optional<DType> dtype) {
  const SharedType type = share({dtype.value_or(operands[0].type().dtype), std::move(shape)});
  return fold(op, operands, std::span(&type, 1))[0];
}

const SharedType& Constant::shared_type() const { return state_->type; }
uint64_t Constant::key() const { return state_->key; }
void Constant::prefetch() const { rabbet::prefetch(&state_->key, sizeof state_->key); }
const Op* Constant::op() const { return state_->op ? &*state_->op : nullptr; }
std::span<const Constant> Constant::operands() const { return state_->operands; }
const BlockFormat* Constant::block_format() const { return state_->block_format; }
const Constant& Constant::block_bytes() const { return state_->block_bytes; }

std::optional<Constant::Stored> Constant::find() const {
  std::optional<Stored> found;
  if (state_->file) {
    found = {state_->file, state_->address, dense_strides(type().shape)};
  } else {
    if (only_addresses(op())) found = operands()[0].find();
    if (!found || !follow(*op(), operands()[0].type(), found->data, found->strides)) return {};
  }
  found->range = reach(type(), found->data, found->strides);
  return found;
}

Constant::Strided Constant::view() const {
  const State& state = *state_;
  if (std::optional<Stored> stored = find()) {
    if (stored->range.empty()) return {nullptr, std::move(stored->strides)};
    const std::shared_ptr<const std::byte> bytes = stored->file->read(stored->range);
    return {bytes.get() + (stored->data - stored->range.data()), std::move(stored->strides), bytes};
  }
  if (only_addresses(op())) {
    Strided whole = state.operands[0].view();
    if (follow(*op(), state.operands[0].type(), whole.data, whole.strides)) return whole;
  }
  auto tensor = std::make_shared<Tensor>(state.op ? compute(*state.op, state.operands)[state.result]
                                         : state.decode ? state.decode()
                                                        : state.tensor);
  return {static_cast<const std::byte*>(tensor->data()), dense_strides(type().shape), tensor};
}

bool Constant::is_finite() const {
  constexpr int64_t kSlice = 1 << 16;  // So that a weight in a file is never in memory whole.
  if (only_addresses(op())) return operands()[0].is_finite();
  if (const std::optional<bool> known = state_->finite) return *known;
  const int64_t size = type().size(), step = state_->file ? kSlice : size;
  const Constant flat = fold(Reshape{{size}}, {this, 1}, Shape{size});
  bool finite = true;
  for (int64_t first = 0; finite && first < size; first += step) {
    check_watch();
    const Tensor slice = flat.viewed({{std::min(step, size - first)}, {0}, {1}, {first}}).load();
    finite = std::ranges::all_of(slice.as<float>(), [](float x) { return std::isfinite(x); });
  }
  state_->finite = finite;
  return finite;
}

Tensor Constant::load() const {
  const auto& [dtype, shape] = type();
  if (state_->tensor) return state_->tensor;
  const Strided source = view();
  const bool aligned = reinterpret_cast<uintptr_t>(source.data) % size_of(dtype) == 0;
  if (aligned && is_dense(shape, source.strides)) {
    return {dtype, shape, const_cast<std::byte*>(source.data), source.owner};
  }
  Tensor copy(dtype, shape);
  copy_strided(copy.data(), dense_strides(shape), source.data, source.strides, shape,
               size_of(dtype));
  return copy;
}

}  // namespace rabbet
