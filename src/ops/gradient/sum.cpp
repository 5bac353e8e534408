#include "ops/gradient/sum.h"

#include <utility>

#include "ops/arithmetic.h"
#include "ops/axes.h"

namespace rabbet {
namespace {

// A product of so many rows is worth a pass over its result.
constexpr int64_t kAmpleRows = 256;

// True if a matrix is read with its rows and columns exchanged.
bool lies_transposed(Value x) {
  const Graph& graph = x.builder().graph();
  const Node* node = x.producer();
  if (node != nullptr && node->as<Reshape>()) node = graph.producer(node->inputs[0]);
  const View* view = node != nullptr ? node->as<View>() : nullptr;
  return view != nullptr && view->axes.size() >= 2 && view->axes.back() < view->axes.end()[-2];
}

}  // namespace

std::optional<SparseRows> sparse_rows(Value gradient) {
  Builder& builder = gradient.builder();
  const Node* node = gradient.producer();
  const Scatter* op = node != nullptr ? node->as<Scatter>() : nullptr;
  // The rules add to no constant but zeros.
  if (op == nullptr || op->kind != Scatter::Kind::add || !builder.graph().constant(node->inputs[0]))
    return {};
  return SparseRows{{builder, node->inputs[1]}, {builder, node->inputs[2]}};
}

Value add_gradients(Value a, Value b) {
  if (!a || !b) return a ? a : b;
  const std::optional first = sparse_rows(a), second = sparse_rows(b);
  if (!first || !second || first->indices.dtype() != second->indices.dtype()) return a + b;
  return emit(Scatter{Scatter::Kind::add}, {full(a.builder(), a.dtype(), a.shape(), 0),
                                            concat({first->indices, second->indices}, 0),
                                            concat({first->values, second->values}, 0)});
}

void GradientSum::add(Value term) { sum_ = add_gradients(term, sum_); }

void GradientSum::add_slice(int64_t axis, int64_t start, Value term) {
  Value& slice = slices_[{axis, start, term.dim(axis)}];
  slice = plus(term, slice);
}

void GradientSum::add_product(Value a, Value b) {
  lefts_.push_back(a);
  rights_.push_back(b);
  rows_ += a.dim(0);
  if (rows_ >= kAmpleRows) multiply();
}

// It is computed as the weights lie, so that their update can be its epilogue.
void GradientSum::multiply() {
  const Value a = concat(std::exchange(lefts_, {}), 0), b = concat(std::exchange(rights_, {}), 0);
  rows_ = 0;
  add(reshape(lies_transposed(x_) ? transposed(emit(FilterGradient{}, {a, b}))
                                  : emit(FilterGradient{}, {b, a}),
              x_.shape()));
}

// Takes as many along one axis as do not overlap.
void GradientSum::join_slices() {
  const int64_t axis = slices_.begin()->first[0];
  const DType dtype = slices_.begin()->second.dtype();
  std::vector<Value> parts;
  int64_t end = 0;
  const auto fill_to = [&](int64_t start) {
    Extents gap = x_.shape();
    gap[axis] = start - end;
    if (start > end) parts.push_back(full(x_.builder(), dtype, gap, 0));
  };
  for (auto next = slices_.begin(); next != slices_.end() && next->first[0] == axis;
       next = slices_.lower_bound({axis, end, 0})) {
    fill_to(next->first[1]);
    end = next->first[1] + next->first[2];
    parts.push_back(next->second);
    slices_.erase(next);
  }
  fill_to(x_.dim(axis));
  add(concat(parts, axis));
}

Value GradientSum::total() {
  if (!lefts_.empty()) multiply();
  while (!slices_.empty()) join_slices();
  return sum_;
}

}  // namespace rabbet
