// Sequences, maps and optionals at the edge of a graph, as formats/containers.h lays them out.
#pragma once

#include "formats/onnx/call.h"

namespace rabbet::onnx {

struct PortValues {
  Value first, second;
};

AnyValue from_port(const TensorInfo& input, PortValues port);
// Refuses an item that is not of the declared kind.
PortValues to_port(Builder& builder, const TensorInfo& output, const AnyValue& item);

}  // namespace rabbet::onnx
