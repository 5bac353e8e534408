#include "formats/decoder/modules.h"

#include <cstring>

#include "base/allowance.h"
#include "base/error.h"
#include "base/watch.h"
#include "ops/arithmetic.h"

namespace rabbet::decoder {

Value LowRank::product(Value x, Value rows) const {
  const Value thin = matmul(x, transpose(as_floats(x.builder(), down), {1, 0}));
  return matmul(scaled(thin, scale), transpose(rows, {1, 0}));
}

Value as_floats(Builder& builder, const Constant& numbers) {
  const Value x = builder.constant(numbers);
  // A trained weight is cast to the file's type. These models compute in float32, and need not
  // round it.
  const Node* const rounding = x.producer();
  const bool is_rounded =
      size_of(x.dtype()) < sizeof(float) && rounding != nullptr && rounding->as<Map>();
  return cast(is_rounded ? Value(builder, rounding->inputs[0]) : x, DType::f32);
}

Value rows_as_floats(const Constant& table, Value indices) {
  Builder& builder = indices.builder();
  const Value x = builder.constant(table);
  return cast(gather(x.constant() ? x : as_floats(builder, table), indices, 0), DType::f32);
}

bool are_twins(const StoredTensor& a, const StoredTensor& b) {
  constexpr int64_t kRowsAtOnce = 256;
  if (a.format != b.format || a.data.type() != b.data.type()) return false;
  const Shape& shape = a.data.type().shape;
  for (int64_t row = 0; row < shape[0]; row += kRowsAtOnce) {
    check_watch();
    const View rows{{std::min(kRowsAtOnce, shape[0] - row), shape[1]}, {0, 1}, {1, 1}, {row, 0}};
    const Tensor x = a.data.viewed(rows).load(), y = b.data.viewed(rows).load();
    if (std::memcmp(x.data(), y.data(), x.bytes()) != 0) return false;
  }
  return true;
}

Module Modules::take(std::string_view kind, const std::string& name, const Shape& shape,
                     bool biased) {
  count_use(kind, name);
  return {.name = name,
          .weight = take_tensor(left_, name + ".weight", shape),
          .bias = biased ? take_tensor(left_, name + ".bias", {shape[0]}) : StoredTensor()};
}

StoredTensor take_tensor(TensorsByName& left, const std::string& name, const Shape& shape) {
  const auto taken = left.extract(name);
  if (!taken) fail("tensor '{}' is missing", name);
  if (taken.mapped().shape != shape) {
    fail("tensor '{}' has the shape {}, but the settings ask for {}", name,
         text(taken.mapped().shape), text(shape));
  }
  if (taken.mapped().data.type().dtype == DType::i64) refuse("tensor '{}' holds integers", name);
  return taken.mapped();
}

void Modules::count_use(std::string_view kind, const std::string& name) {
  spend_nodes(1);
  OperatorUse& use = uses_.try_emplace(kind, OperatorUse{std::string(kind)}).first->second;
  ++use.count;
  use.nodes.push_back(name);
}

std::vector<OperatorUse> Modules::finish(std::string_view architecture) {
  if (!left_.empty()) {
    refuse("tensor '{}' is no part of the architecture '{}' with these settings",
           left_.begin()->first, architecture);
  }
  std::vector<OperatorUse> operators;
  operators.reserve(uses_.size());
  for (auto& [kind, use] : uses_) operators.push_back(std::move(use));
  return operators;
}

}  // namespace rabbet::decoder
