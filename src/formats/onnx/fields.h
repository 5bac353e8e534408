// Field numbers of the messages that hold a graph.
#pragma once

#include <cstdint>

namespace rabbet::onnx {

namespace model {
enum : uint8_t {
  kIrVersion = 1,
  kProducer,
  kDomain = 4,
  kVersion,
  kDoc,
  kGraph,
  kOpsets,
  kMetadata = 14,
  kFunctions = 25
};
}
namespace graph {
enum : uint8_t {
  kNodes = 1,
  kName,
  kInitializers = 5,
  kDoc = 10,
  kInputs,
  kOutputs,
  kSparseInitializers = 15
};
}
namespace node {
enum : uint8_t { kInputs = 1, kOutputs, kName, kType, kAttributes, kDomain = 7, kOverload };
}
namespace function {
enum : uint8_t {
  kName = 1,
  kInputs = 4,
  kOutputs,
  kNodes = 7,
  kOpsets = 9,
  kDomain,
  kDefaults,
  kOverload = 13
};
}
namespace attribute {
enum : uint8_t {
  kName = 1,
  kReal,
  kInteger,
  kString,
  kTensor,
  kGraph,
  kReals,
  kIntegers,
  kStrings
};
enum : uint8_t { kType = 20, kReference, kSparseTensor };
}  // namespace attribute
namespace tensor {
enum : uint8_t {
  kDims = 1,
  kDataType,
  kSegment,
  kFloats,
  kInt32s,
  kInt64s = 7,
  kName,
  kRaw,
  kDoubles,
  kUint64s,
  kExternalData = 13,
  kDataLocation
};
}

}  // namespace rabbet::onnx
