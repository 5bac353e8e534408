// Formulas over values. Operands broadcast as in NumPy, and negative axes count from the end.
#pragma once

#include "ir/builder.h"

namespace rabbet {

// The first result of a primitive, whose operands must already have the ranks that it wants.
Value emit(Op op, std::initializer_list<Value> operands);

// Constants.
Value full(Builder& builder, DType dtype, const Extents& shape, double fill);
Value integers(Builder& builder, std::span<const int64_t> elements, DType dtype = DType::i64);
// A vector of them, and a scalar.
Value extents_value(Builder& builder, Extents elements, DType dtype = DType::i64);
Value integer_scalar(Builder& builder, Extent number, DType dtype = DType::i64);
Value reals(Builder& builder, std::span<const double> elements, DType dtype = DType::f32);
// 0, 1, ... along `axis`, with extent 1 on the other axes of that rank.
Value positions(Builder& builder, Extent extent, int64_t axis = 0, int64_t rank = 1,
                DType dtype = DType::i64);
inline Value literal(Value like, double value) {
  return full(like.builder(), like.dtype(), {}, value);
}

// Builder::elements, as whole numbers.
Extents need_extents(Value x);
// Builder::need, as numbers.
Dims need_integers(Value x);
std::vector<double> need_reals(Value x);

// Element-wise. A number stands for a literal of the other operands' type.
class Term {
 public:
  Term(Value value) : builder_(value.builder_), id_(value.id_), kind_(Kind::value) {}
  Term(double number) : number_(number), kind_(Kind::number) {}
  Term(Extent extent) : present_(extent.present_), id_(extent.formula_), kind_(Kind::extent) {}

  Value value() const;  // Absent unless it is one.
  double number() const;
  Extent extent() const;  // Stands in place of `number` if it varies.

 private:
  enum class Kind : int32_t { value, number, extent };

  // Two words are passed in registers, and there are thousands of calls.
  union {
    Builder* builder_;
    double number_;
    int64_t present_;
  };
  int32_t id_ = 0;
  Kind kind_;
};
Value map(Opcode opcode, std::initializer_list<Term> terms);
inline Value map(Opcode opcode, Value x) { return map(opcode, {Term(x)}); }
inline Value operator+(Term a, Term b) { return map(Opcode::add, {a, b}); }
inline Value operator-(Term a, Term b) { return map(Opcode::sub, {a, b}); }
inline Value operator*(Term a, Term b) { return map(Opcode::mul, {a, b}); }
inline Value operator/(Term a, Term b) { return map(Opcode::div, {a, b}); }
inline Value operator-(Value x) { return map(Opcode::neg, x); }
inline Value operator<(Term a, Term b) { return map(Opcode::less, {a, b}); }
inline Value operator<=(Term a, Term b) { return map(Opcode::less_equal, {a, b}); }
inline Value operator>(Term a, Term b) { return b < a; }
inline Value operator>=(Term a, Term b) { return b <= a; }
inline Value operator&(Value a, Value b) { return map(Opcode::bit_and, {a, b}); }
inline Value operator|(Value a, Value b) { return map(Opcode::bit_or, {a, b}); }
inline Value operator~(Value x) { return map(Opcode::bit_not, x); }
inline Value equal(Term a, Term b) { return map(Opcode::equal, {a, b}); }
inline Value not_equal(Term a, Term b) { return map(Opcode::not_equal, {a, b}); }
inline Value minimum(Term a, Term b) { return map(Opcode::min, {a, b}); }
inline Value maximum(Term a, Term b) { return map(Opcode::max, {a, b}); }
inline Value clamp(Value x, Term low, Term high) { return map(Opcode::clamp, {x, low, high}); }
inline Value where(Value condition, Term a, Term b) {
  return map(Opcode::select, {condition, a, b});
}
inline Value abs(Value x) { return map(Opcode::abs, x); }
inline Value sqrt(Value x) { return map(Opcode::sqrt, x); }
inline Value exp(Value x) { return map(Opcode::exp, x); }
inline Value log(Value x) { return map(Opcode::log, x); }
inline Value tanh(Value x) { return map(Opcode::tanh, x); }
inline Value sigmoid(Value x) { return map(Opcode::sigmoid, x); }
Value cast(Value x, DType dtype);
// Clamps to the finite range of `dtype`, then casts.
Value saturate(Value x, DType dtype);
Value bitcast(Value x, DType dtype);

// Movement.
Value reshape(Value x, Extents shape);             // One extent may be -1.
Value with_rank(Value x, int64_t rank);            // Adds leading axes.
Value along(Value x, int64_t axis, int64_t rank);  // A vector laid along one axis of that rank.
Value squeeze(Value x, int64_t axis);
Value unsqueeze(Value x, int64_t axis);
Value transpose(Value x, const Dims& order);
Value move_axis(Value x, int64_t from, int64_t to);
inline Value channels_last(Value x) { return move_axis(x, 1, -1); }
inline Value channels_first(Value x) { return move_axis(x, -1, 1); }
// `extent` elements from `start` on, which must all exist; `step` may be negative.
Value slice(Value x, int64_t axis, Extent start, Extent extent, int64_t step = 1);
// Element `index` of an axis, which is dropped.
Value pick(Value x, int64_t axis, Extent index);
Value broadcast_to(Value x, const Extents& shape);
Value tile(Value x, const Extents& repeats);
Value concat(std::span<const Value> parts, int64_t axis);
inline Value concat(std::initializer_list<Value> parts, int64_t axis) {
  return concat(std::span(parts), axis);
}
Value stack(std::span<const Value> parts, int64_t axis);
// `reflect` mirrors about the edge element, `symmetric` repeats it. Negative amounts crop first.
enum class PadMode : uint8_t { constant, reflect, symmetric, edge, wrap };
Value pad(Value x, const Extents& before, const Extents& after, PadMode mode = PadMode::constant,
          Value fill = {});

// Indexing. Negative indices count from the end; one out of range fails the run.
Value gather(Value data, Value indices, int64_t axis);
// The row-major position in `extents` of each point, given one coordinate tensor an axis.
Value flat_index(std::span<const Value> coordinates, const Extents& extents);
// result[..., i, ...] = data[..., indices[..., i, ...], ...]
Value gather_elements(Value data, Value indices, int64_t axis);
Value scatter_elements(Value data, Value indices, Value updates, int64_t axis, Scatter::Kind kind);
// The last axis of `indices` holds coordinates; the first `batch` axes are shared with `data`.
Value gather_nd(Value data, Value indices, int64_t batch = 0);
Value scatter_nd(Value data, Value indices, Value updates, Scatter::Kind kind);

// No axes means none, not all.
Value reduce(Reduce::Kind kind, Value x, Dims axes, bool keep_axes = true);
Value softmax(Value x, int64_t axis, bool log = false);
Value norm(Value x, Dims axes, double epsilon, bool center = true);

// NumPy's matmul. Zero points make it the integer form.
Value matmul(Value a, Value b, Value a_zero = {}, Value b_zero = {});

// These also take one spatial axis. The window's size comes from `w`, and fields left empty mean
// strides and dilations of 1 and no padding. `w_zero` is a scalar or a vector.
Value conv(Value x, Value w, Window window, int64_t groups = 1, Value x_zero = {},
           Value w_zero = {});
Value conv_transpose(Value x, Value w, Window window, int64_t groups = 1);
Value pool(Value x, Pool op);
// Pads so that each output extent is ceil(input / stride); an odd element goes after, or before.
Window padded_same(Window window, const Extents& input, bool odd_before = false);
// For all but `conv` and `pool`: it pins what the amounts depend on.
Window with_fixed_padding(Window window, const Extents& input);

// How one axis is resampled: `taps` indices and weights for each output.
struct Resampling {
  Dims indices;
  std::vector<double> weights;
};
// One axis of a Resize, whose table depends on nothing that varies but `numbers`.
struct ResizedAxis {
  int64_t axis, taps;
  Extent output;
  Extents numbers;
  std::function<Resampling(std::span<const int64_t> numbers)> table;
};
Value resize(Value x, std::span<const ResizedAxis> axes);
// `scale` and `zero` broadcast to x.
Value quantize(Value x, Value scale, Value zero);
Value dequantize(Value x, Value scale, Value zero);

// A composite in simpler primitives.
std::vector<Value> decompose(const Op& op, std::span<const Value> operands);

}  // namespace rabbet
