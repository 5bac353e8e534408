// Matrix products.
#include <algorithm>

#include "formats/tflite/lower.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/ops/weights.h"
#include "ir/evaluate.h"

namespace rabbet::tflite {
namespace {

Results fully_connected(const Call& call) {
  const auto& options = kFullyConnectedOptions;
  StoredValue w = call.weights(1);
  const int64_t units = of_rank(w.stored, 2, "the weights").dim(0), depth = w.stored.dim(1);
  if (std::ranges::count(call.walker.hoisted, &call.node) > 0)
    return call.option(options.keep_num_dims) ? call[0] : reshape(call[0], {-1, units});
  const WeightsFormat format = call.option(options.weights_format);
  if (format == WeightsFormat::circle_rows_in_sixteens && call.model().is_circle) {
    w.stored = reshape(transpose(reshape(w.stored, {-1, depth, 16}), {0, 2, 1}), {units, depth});
  } else if (format != WeightsFormat::plain) {
    refuse("the weights_format {} is not supported", static_cast<int>(format));
  }
  StoredValue x = call.operand(0);
  if (!call.option(options.keep_num_dims)) x = x.reshaped({-1, depth});
  w = w.transposed({1, 0});
  const Value y = biased(call, 2, product(x, w, call.option(options.asymmetric)), x, w);
  return activate(y, call.option(options.activation));
}

StoredValue matrix(const StoredValue& x, bool adjoint) {
  Dims order = iota(x.stored.rank());
  if (order.size() < 2)
    fail("a matrix must have two axes or more, but is {}", text(x.stored.type()));
  if (adjoint) std::swap(order.back(), order[order.size() - 2]);
  return x.transposed(order);
}

Results batch_matmul(const Call& call) {
  const StoredValue a = matrix(call.operand(0), call.option(kBatchMatMulOptions.adj_x));
  const StoredValue b = matrix(call.operand(1), call.option(kBatchMatMulOptions.adj_y));
  // Sums in int32 are those of the stored integers, whatever scales the tensors carry.
  if (call.output().type.dtype == DType::i32 && a.stored.dtype() == DType::i8)
    return matmul(a.stored, b.stored, literal(a.stored, 0), literal(b.stored, 0));
  if (call.input(0).lacks_scale) fail("the scale of '{}' is zero", call.input(0).name);
  return product(a, b, call.option(kBatchMatMulOptions.asymmetric));
}

// TensorFlow's own operator, as circle's converters pass it on.
Results batch_matmul_v2(const Call& call) {
  const Attributes options = read_attributes(call.node.custom_options);
  const auto side = [&](size_t i, const std::string& name) {
    return matrix(call.operand(i),
                  options.contains(name) && to_integers(options.at(name)) == Dims{1});
  };
  return product(side(0, "adj_x"), side(1, "adj_y"), false);
}

constexpr Operator kProductsTable[] = {
    {"FULLY_CONNECTED", 9, fully_connected, &kFullyConnectedOptions},
    {"BATCH_MATMUL", 126, batch_matmul, &kBatchMatMulOptions, Domain::numbers},
    {"BatchMatMulV2", kCustomCode, batch_matmul_v2},
};

}  // namespace

const Operators kProducts = kProductsTable;

}  // namespace rabbet::tflite
