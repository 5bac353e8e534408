// Formulas that several families of operators use.
#pragma once

#include "formats/onnx/operators.h"

namespace rabbet::onnx {

// Fails, naming `what`, unless it fits.
void expect_rank(Value x, int64_t rank, std::string_view what);
void expect_min_rank(Value x, int64_t rank, std::string_view what);
void expect_size(size_t size, size_t expected, std::string_view what);
// Gives `number` back if it is at least 1.
int64_t positive(int64_t number, std::string_view what);

// The extents of an [N,C,spatial...] tensor after the first two.
Dims spatial_extents(Value x);
// With `front` before it.
Dims joined(Dims front, const Dims& back);
Value integer_scalar(Builder& builder, int64_t number);

// A matrix whose rows are the axes from `axis` on.
Value flattened(Value x, int64_t axis);
// `cache` with each row of `update` written at the position that `places` has for it. `places`
// has an axis for each of the cache's up to that of the positions, and broadcasts.
Value write_rows(Value cache, Value update, Value places);
// Plain code that gives one result of a known type.
Value call_host(Builder& builder, HostFunction function, Type result, const Values& operands);

// Consecutive pieces of those extents, which must cover the axis.
Values split_into(Value x, int64_t axis, const Dims& extents);

// The type in which to do the arithmetic of `dtype` when rounding each step would lose too much.
inline DType working_type(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }
inline Value widened(Value x) { return cast(x, working_type(x.dtype())); }
// Either may be absent.
inline Value plus(Value x, Value term) { return term ? x + term : x; }
inline Value scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }
inline Value sum(Value x, Dims axes, bool keep_axes = true) {
  return reduce(Reduce::Kind::sum, x, std::move(axes), keep_axes);
}
inline Value mean(Value x, Dims axes) { return reduce(Reduce::Kind::mean, x, std::move(axes)); }
// With its last two axes exchanged.
inline Value transposed(Value x) { return move_axis(x, -1, -2); }

// An activation that an attribute names. Absent parameters take the operator's defaults.
Value activate(Value x, std::string_view name, std::optional<double> alpha = {},
               std::optional<double> beta = {});
// Exporters differ in the case of these names.
bool same_but_for_case(std::string_view a, std::string_view b);
// How many parameters `activate` reads for that name.
int parameter_count(std::string_view activation);

// From kernel_shape (if `size` is empty), strides, dilations, pads and auto_pad.
Window window_of(const Call& call, const Dims& input, Dims size = {});
// For each output position and then each tap, the row-major position in `input`; -1 in the padding.
Dims tap_positions(const Window& window, const Dims& input, const Dims& output);

// These take and give the file's layout. `bias` may be absent.
Value convolve(const Call& call, Value x, Value w, Value bias);
Value pooled(const Call& call, Value x, Pool::Kind kind);
Value general_product(const Call& call, Value a, Value b);  // alpha, transA, transB

// (x - mean) / deviation over the axes from `axis` on, then scaled and shifted.
Value layer_norm(Value x, int64_t axis, double epsilon, bool center, Value scale, Value shift);

}  // namespace rabbet::onnx
