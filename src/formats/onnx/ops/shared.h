// Formulas that several families of operators use.
#pragma once

#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace rabbet::onnx {

// The extents of an [N,C,spatial...] tensor after the first two.
Dims spatial_extents(Value x);
// Plain code that gives one result of a known type.
Value call_host(Builder& builder, HostFunction function, Type result, const Values& operands);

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
