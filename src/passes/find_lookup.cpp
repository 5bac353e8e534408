#include "ir/evaluate.h"
#include "passes/catalog.h"
#include "passes/pattern_matching.h"
#include "passes/quantized_matrix.h"

namespace rabbet {
namespace {

bool is_finite_table(const Graph& graph, ValueId id) {
  if (graph.constant(id)) return graph.constant(id).is_finite();
  const std::optional<QuantizedTensor> table = find_quantized(graph, id);
  return table && is_integer(table->codes.type().dtype) && table->scale &&
         table->scale.type().dtype == DType::f32 && table->scale.is_finite();
}

}  // namespace

// float(index == [0, 1, ...]) times a table is how JAX writes an embedding. The product multiplies
// every other row by 0, which gives NaN unless they are finite.
Value find_lookup(Rewriter& rewriter, const Node& node) {
  const Expr y(rewriter.graph(), node);
  if (!node.as<MatMul>() || y.dtype() != DType::f32 || !y[0].is(Opcode::cast)) return {};
  const Expr test = y[0][0], table = y[1];
  if (!test.is(Opcode::equal) || !table.is_value()) return {};
  const size_t side = test[0].is_constant() ? 1 : 0;
  const Expr index = test[side], classes = test[1 - side];
  if (!classes.is_value() || !classes.is_constant()) return {};
  const int64_t rows = test.shape().back(), columns = y.shape().back();
  if (!is_integer(index.dtype()) || count(table.shape()) != rows * columns ||
      index.shape().back() != 1 || count(classes.shape()) != rows ||
      to_integers(rewriter.graph().constant(classes.id()).load()) != iota(rows) ||
      !is_finite_table(rewriter.graph(), table.id())) {
    return {};
  }
  rewriter.begin(node, {index.id(), table.id()});
  const Value wanted = rewriter[index.id()];
  const Value nearest = clamp(wanted, 0, static_cast<double>(rows - 1));
  const Value found = gather(reshape(rewriter[table.id()], {rows, columns}),
                             squeeze(cast(nearest, DType::i32), -1), 0);
  return where(equal(wanted, nearest), found, 0);
}

}  // namespace rabbet
