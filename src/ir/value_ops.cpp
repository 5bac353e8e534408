// Constants, element-wise work, and the primitives that compute.
#include "ir/value_ops.h"

#include <algorithm>

#include "base/allowance.h"
#include "base/error.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

// Kinds of derived value. Each table of a Resize has one of its own, from the second on.
constexpr uint64_t kPositions = 1, kTables = 2;

Value convert(Opcode opcode, Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.dtype() == kInterned || dtype == kInterned)
    fail("expected {}, found {}", name_of(dtype), name_of(x.dtype()));
  Program program;
  program.results = {program.add({opcode, dtype, {program.input(0, x.dtype())}})};
  return emit(Map{std::move(program)}, {x});
}

Dims sorted_axes(Dims axes, int64_t rank) {
  for (int64_t& axis : axes) axis = normal_axis(axis, rank);
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

void complete(Window& window, size_t axes) {
  if (window.strides.empty()) window.strides.assign(axes, 1);
  if (window.dilations.empty()) window.dilations.assign(axes, 1);
  if (window.before.empty()) window.before.assign(axes, 0);
  if (window.after.empty()) window.after.assign(axes, 0);
}

// Kernels stage the padding and step over it, so it counts as part of the tensor.
Value within_limits(Value y, Value x, const Window& window) {
  Extents padded = x.shape();
  for (size_t i = 0; i < window.size.size(); ++i) {
    // SAME's amounts are those of the present shape, which no formula may hold.
    const Extent extent =
        window.same == Window::Same::no
            ? padded[i + 1] + std::abs(window.before[i]) + std::abs(window.after[i])
            : padded[i + 1] + window.reach(i);
    padded[i + 1] = extent + std::max(window.reach(i), window.strides[i]);
  }
  const Form whole{x.dtype(), padded};
  if (whole.bytes() > limits().tensor_bytes) refuse_size(padded.present());
  return y;
}

// Gives `make` at least two spatial axes: a line becomes an image of one row.
template <class Make>
Value spatial(Value x, Value w, Window window, Make make) {
  if (x.rank() < 3 || (w && w.rank() != x.rank())) {
    fail("expected an input with spatial axes and filters of its rank, found {}{}", text(x.type()),
         w ? " and " + text(w.type()) : "");
  }
  if (w) window.size.assign(w.shape().begin() + 1, w.shape().end() - 1);
  complete(window, x.rank() - 2);
  if (x.rank() > 3) return within_limits(make(x, w, window), x, window);
  for (Dims* dims : {&window.size, &window.strides, &window.dilations})
    dims->insert(dims->begin(), 1);
  for (Dims* dims : {&window.before, &window.after}) dims->insert(dims->begin(), 0);
  x = unsqueeze(x, 1);
  return squeeze(within_limits(make(x, w ? unsqueeze(w, 1) : w, window), x, window), 1);
}

}  // namespace

Value emit(Op op, std::initializer_list<Value> operands) {
  return operands.begin()->builder().add(std::move(op), operands)[0];
}

Value full(Builder& builder, DType dtype, const Extents& shape, double fill) {
  const Value one =
      builder.constant(Constant::of(from_reals(dtype, Shape(shape.size(), 1), {&fill, 1})));
  return broadcast_to(one, shape);
}

Value integers(Builder& builder, std::span<const int64_t> elements, DType dtype) {
  return builder.constant(Constant::of(from_integers(dtype, {std::ssize(elements)}, elements)));
}

Value reals(Builder& builder, std::span<const double> elements, DType dtype) {
  return builder.constant(Constant::of(from_reals(dtype, {std::ssize(elements)}, elements)));
}

Value extents_value(Builder& builder, Extents elements, DType dtype) {
  const Form form{DType::i64, {std::ssize(elements)}};
  return cast(builder.derive(form, {std::move(elements)}), dtype);
}

Value integer_scalar(Builder& builder, Extent number, DType dtype) {
  return cast(builder.derive({DType::i64, {}}, {{number}}), dtype);
}

Value positions(Builder& builder, Extent extent, int64_t axis, int64_t rank, DType dtype) {
  const auto make = [](const Type& type, std::span<const int64_t>) {
    spend_table(type.size(), sizeof(int64_t));
    return from_integers(type.dtype, type.shape, iota(type.size()));
  };
  if (!extent.varies()) spend_table(extent, sizeof(int64_t));
  return along(builder.derive({dtype, {extent}}, {{}, make}, kPositions), axis, rank);
}

Extents need_extents(Value x) {
  spend_table(x.size(), sizeof(Extent));
  // A cast of what is not known would be one more step of the run.
  const bool whole = !is_float(x.dtype());
  return x.builder().elements(whole ? x : cast(x, DType::i64));
}

Dims need_integers(Value x) {
  spend_table(x.size(), sizeof(int64_t));
  return to_integers(x.builder().need(x));
}

std::vector<double> need_reals(Value x) {
  spend_table(x.size(), sizeof(double));
  return to_reals(x.builder().need(x));
}

Value Term::value() const {
  return kind_ == Kind::value && builder_ != nullptr ? Value(*builder_, id_) : Value();
}

double Term::number() const {
  return kind_ == Kind::number ? number_ : static_cast<double>(extent().present());
}

Extent Term::extent() const { return kind_ == Kind::extent ? Extent(present_, id_) : Extent(); }

Value map(Opcode opcode, std::initializer_list<Term> terms) {
  // A constant of one element becomes a literal, unless nothing else would be left.
  const auto single = [](Value v) { return v.constant() && v.size() == 1; };
  int64_t rank = 0;
  Value typed;
  bool all_single = true;
  for (const Term& term : terms) {
    if (!term.value()) continue;
    typed = term.value();
    rank = std::max(rank, typed.rank());
    all_single = all_single && single(typed);
  }
  const bool only_condition =
      opcode == Opcode::select && !terms.begin()[1].value() && !terms.begin()[2].value();
  const DType dtype = only_condition ? DType::f32 : typed.dtype();
  Program program;
  ValueList operands;
  SmallVector<int32_t> args;
  for (const Term& term : terms) {
    const Value value = term.extent().varies()
                            ? cast(integer_scalar(typed.builder(), term.extent()), dtype)
                            : term.value();
    if (!value) {
      args.push_back(program.literal(term.number(), dtype));
    } else if (!all_single && single(value)) {
      args.push_back(
          program.add({Opcode::literal, value.dtype(), {}, element(value.constant().load(), 0)}));
    } else {
      const Value operand = with_rank(value, rank);
      const auto position = std::find_if(operands.begin(), operands.end(),
                                         [&](Value v) { return v.id() == operand.id(); }) -
                            operands.begin();
      if (position == std::ssize(operands)) operands.push_back(operand);
      args.push_back(program.input(static_cast<int32_t>(position), value.dtype()));
    }
  }
  program.results = {program.apply(opcode, args)};
  return typed.builder().add(Map{std::move(program)}, operands)[0];
}

Value cast(Value x, DType dtype) { return convert(Opcode::cast, x, dtype); }

Value saturate(Value x, DType dtype) {
  // The limits as x's type has them; a cast from a float to an integer saturates by itself.
  const DType from = x.dtype();
  if (is_float(from) && !is_float(dtype)) return cast(x, dtype);
  const double low = std::max(real(lowest(dtype), dtype), real(lowest(from), from));
  const double high = std::min(real(highest(dtype), dtype), real(highest(from), from));
  return cast(clamp(x, low, high), dtype);
}

Value bitcast(Value x, DType dtype) {
  if (size_of(x.dtype()) != size_of(dtype)) {
    fail("cannot read the bits of {} as {}", name_of(x.dtype()), name_of(dtype));
  }
  return convert(Opcode::bitcast, x, dtype);
}

Value reduce(Reduce::Kind kind, Value x, Dims axes, bool keep_axes) {
  axes = sorted_axes(std::move(axes), x.rank());
  if (axes.empty()) return x;
  const Value result = emit(Reduce{kind, axes}, {x});
  if (keep_axes) return result;
  Extents shape = result.shape();
  for (size_t i = axes.size(); i-- > 0;) shape.erase(shape.begin() + axes[i]);
  return reshape(result, std::move(shape));
}

Value softmax(Value x, int64_t axis, bool log) {
  return emit(Softmax{normal_axis(axis, x.rank()), log}, {x});
}

Value norm(Value x, Dims axes, double epsilon, bool center) {
  return emit(Norm{sorted_axes(std::move(axes), x.rank()), epsilon, center}, {x});
}

Value matmul(Value a, Value b, Value a_zero, Value b_zero) {
  if (a.rank() == 0 || b.rank() == 0)
    fail("cannot multiply the matrices {} and {}", text(a.type()), text(b.type()));
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1), a_zero, b_zero), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b, a_zero, b_zero), -2);
  const int64_t rank = std::max(a.rank(), b.rank());
  a = with_rank(a, rank);
  b = with_rank(b, rank);
  if (!a_zero && !b_zero) return emit(MatMul{}, {a, b});
  return emit(MatMul{}, {a, b, with_rank(a_zero ? a_zero : literal(a, 0), rank),
                         with_rank(b_zero ? b_zero : literal(b, 0), rank)});
}

Value conv(Value x, Value w, Window window, int64_t groups, Value x_zero, Value w_zero) {
  return spatial(x, w, std::move(window), [&](Value input, Value filters, Window complete) {
    const Conv op{std::move(complete), groups};
    if (!x_zero && !w_zero) return emit(op, {input, filters});
    return emit(op, {input, filters, along(x_zero ? x_zero : literal(x, 0), 0, input.rank()),
                     along(w_zero ? w_zero : literal(w, 0), 0, input.rank())});
  });
}

Value conv_transpose(Value x, Value w, Window window, int64_t groups) {
  return spatial(x, w, std::move(window), [&](Value input, Value filters, Window complete) {
    // The CPU makes a convolution for each phase of the stride.
    spend_nodes(count(complete.strides));
    return emit(ConvTranspose{std::move(complete), groups}, {input, filters});
  });
}

Value pool(Value x, Pool op) {
  // Padding lets a window be of any size, and kernels keep a table of its taps.
  spend_folded(count(op.window.size), sizeof(int64_t));
  return spatial(x, {}, op.window, [&](Value input, Value, Window complete) {
    op.window = std::move(complete);
    const Value y = emit(op, {input});
    const bool is_plain = count(op.window.size) == 1 && op.window.strides == op.window.size &&
                          std::ranges::count(op.window.before, 0) == std::ssize(op.window.before);
    return is_plain && op.window.after == op.window.before ? input : y;
  });
}

Window padded_same(Window window, const Extents& input, bool odd_before) {
  const size_t axes = input.size();
  window.before.assign(axes, 0);
  window.after.assign(axes, 0);
  complete(window, axes);
  for (const Dims* dims : {&window.size, &window.strides, &window.dilations}) {
    if (dims->size() != axes ||
        std::any_of(dims->begin(), dims->end(), [](int64_t d) { return d < 1 || d > INT32_MAX; })) {
      fail("expected {} positive window extents, strides or dilations, found {}", axes,
           text(*dims));
    }
  }
  window.same = odd_before ? Window::Same::odd_before : Window::Same::odd_after;
  window.pad_same(input.present());
  bool varies = false;
  for (size_t i = 0; i < axes; ++i)
    varies |= window.reach(i) > 1 && (input[i] % window.strides[i]).varies();
  if (!varies) window.same = Window::Same::no;
  return window;
}

Window with_fixed_padding(Window window, const Extents& input) {
  if (std::exchange(window.same, Window::Same::no) == Window::Same::no) return window;
  for (size_t i = 0; i < input.size(); ++i)
    static_cast<void>(int64_t{input[i] % window.strides[i]});
  return window;
}

Value resize(Value x, std::span<const ResizedAxis> axes) {
  Builder& builder = x.builder();
  Resize op;
  std::vector<Value> operands{x};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    for (const ResizedAxis& each : axes) {
      if (normal_axis(each.axis, x.rank()) != axis) continue;
      Extents numbers = each.numbers;
      numbers.push_back(x.dim(axis));
      const auto make = [table = each.table](const Type& type, std::span<const int64_t> all) {
        const Resampling made = table(all.first(all.size() - 1));
        if (type.dtype == DType::f32) return from_reals(type.dtype, type.shape, made.weights);
        for (const int64_t index : made.indices) {
          if (index < 0 || index >= all.back())
            fail("cannot resize from index {} of {} elements", index, all.back());
        }
        return from_integers(type.dtype, type.shape, made.indices);
      };
      op.axes.push_back(axis);
      for (const DType dtype : {DType::i32, DType::f32}) {
        operands.push_back(builder.derive({dtype, {each.output, each.taps}}, {numbers, make},
                                          kTables + builder.graph().values.size()));
      }
    }
  }
  return op.axes.empty() ? x : builder.add(op, operands)[0];
}

Value quantize(Value x, Value scale, Value zero) {
  return emit(Quantize{}, {x, with_rank(scale, x.rank()), with_rank(zero, x.rank())});
}

Value dequantize(Value x, Value scale, Value zero) {
  return emit(Dequantize{}, {x, with_rank(scale, x.rank()), with_rank(zero, x.rank())});
}

}  // namespace rabbet
