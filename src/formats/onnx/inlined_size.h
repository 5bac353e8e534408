// The size of a model once its functions are inlined, found without inlining them.
#pragma once

#include <map>

#include "formats/onnx/wire.h"

namespace rabbet::onnx {

// The messages of a model's functions, by domain, name and overload.
using FunctionKey = std::tuple<Bytes, Bytes, Bytes>;
using Functions = std::map<FunctionKey, Bytes>;

inline Bytes plain_domain(Bytes domain) { return domain == "ai.onnx" ? "" : domain; }

// Fails if the graph has too many nodes, or nests too deep.
void check_inlined_size(Bytes graph, const Functions& functions);

}  // namespace rabbet::onnx
