// Matrix products.
#include "formats/onnx/ops/products.h"

#include "formats/onnx/operators.h"
#include "formats/onnx/ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/einsum.h"

namespace rabbet::onnx {
namespace {

Results matrix_product(const Call& call) { return matmul(call[0], call[1]); }

Value gemm_result(const Call& call) {
  expect_rank(call[0], 2, "A");
  expect_rank(call[1], 2, "B");
  const Value y = general_product(call, call[0], call[1]);
  const double beta = call.real("beta", 1);
  if (!call.optional(2) || beta == 0) return y;
  const Value result = y + scaled(call[2], beta);
  if (result.shape() != y.shape())
    fail("C is {}, which does not broadcast to {}", text(call[2].type()), text(y.shape()));
  return result;
}

Results gemm(const Call& call) { return gemm_result(call); }

Results fused_gemm(const Call& call) {
  const auto parameter = [&](std::string_view name) {
    return call.has(name) ? std::optional(call.real(name)) : std::nullopt;
  };
  return activate(gemm_result(call), call.string("activation"), parameter("activation_alpha"),
                  parameter("activation_beta"));
}

Results fused_product(const Call& call) {
  const auto operand = [&](size_t input, std::string_view rotated) {
    return call.flag(rotated) ? move_axis(call[input], 0, -2) : call[input];
  };
  return general_product(call, operand(0, "transBatchA"), operand(1, "transBatchB"));
}

Results summation(const Call& call) {
  return einsum(std::string(call.string("equation")), call.tensors());
}

constexpr Operator kProductsTable[] = {
    {"Einsum", summation, kVariadic, "equation"},
    {"Gemm", gemm, 3, "alpha beta broadcast transA transB"},
    {"MatMul", matrix_product, 2},
    {"com.microsoft.FusedGemm", fused_gemm, 3,
     "activation activation_alpha activation_beta alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", fused_product, 2, "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.TransposeMatMul", fused_product, 2, "alpha transA transB"},
};

}  // namespace

const Operators kProducts = kProductsTable;

Value general_product(const Call& call, Value a, Value b) {
  if (call.flag("transB") && b.rank() > 1) b = transposed(b);
  const double alpha = call.real("alpha", 1);
  if (!call.flag("transA") || a.rank() < 2) return scaled(matmul(a, b), alpha);
  // A single column goes first, so that the matrix is read as it lies.
  const bool column = b.rank() > 1 && b.dim(-1) == 1;
  return scaled(column ? transposed(matmul(transposed(b), a)) : matmul(transposed(a), b), alpha);
}

}  // namespace rabbet::onnx
