// JSON values as inputs: nested lists are arrays and sequences, and objects are maps.
#pragma once

#include <nlohmann/json.hpp>
#include <rabbet/tensor.hpp>

namespace rabbet::cli {

nlohmann::json parse_json_input(std::string_view text);
// Null is no tensor for an optional input, and NaN among floats.
Tensor json_input(const nlohmann::json& value, const TensorInfo& info);

}  // namespace rabbet::cli
