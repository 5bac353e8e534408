// Activations, as the attributes of other operators name them.
#pragma once

#include "formats/onnx/call.h"

namespace rabbet::onnx {

// Absent parameters take the operator's defaults.
Value activate(Value x, std::string_view name, std::optional<double> alpha = {},
               std::optional<double> beta = {});
// Exporters differ in the case of these names.
bool same_but_for_case(std::string_view a, std::string_view b);
// How many parameters `activate` reads for that name.
int parameter_count(std::string_view activation);

}  // namespace rabbet::onnx
