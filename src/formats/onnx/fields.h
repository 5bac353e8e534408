// Field numbers of the messages that hold a graph.
#pragma once

#include <cstdint>

namespace rabbet::onnx {

namespace model {
enum : uint8_t {
  kIrVersion = 1,
  kProducer = 2,
  kDomain = 4,
  kVersion = 5,
  kDoc = 6,
  kGraph = 7,
  kOpsets = 8,
  kMetadata = 14,
  kFunctions = 25
};
}
namespace opset_id {
enum : uint8_t { kDomain = 1, kVersion = 2 };
}
namespace string_entry {
enum : uint8_t { kKey = 1, kValue = 2 };
}
namespace graph {
enum : uint8_t {
  kNodes = 1,
  kName = 2,
  kInitializers = 5,
  kDoc = 10,
  kInputs = 11,
  kOutputs = 12,
  kValueInfos = 13,
  kSparseInitializers = 15
};
}
namespace node {
enum : uint8_t {
  kInputs = 1,
  kOutputs = 2,
  kName = 3,
  kType = 4,
  kAttributes = 5,
  kDomain = 7,
  kOverload = 8
};
}
namespace function {
enum : uint8_t {
  kName = 1,
  kInputs = 4,
  kOutputs = 5,
  kNodes = 7,
  kOpsets = 9,
  kDomain = 10,
  kDefaults = 11,
  kOverload = 13
};
}
namespace attribute {
enum : uint8_t {
  kName = 1,
  kReal = 2,
  kInteger = 3,
  kString = 4,
  kTensor = 5,
  kGraph = 6,
  kReals = 7,
  kIntegers = 8,
  kStrings = 9,
  kType = 20,
  kReference = 21,
  kSparseTensor = 22
};
}
namespace attribute_type {
// Those from kReals on count as lists.
enum : uint8_t {
  kReal = 1,
  kInteger = 2,
  kString = 3,
  kTensor = 4,
  kReals = 6,
  kIntegers = 7,
  kStrings = 8
};
}  // namespace attribute_type
namespace tensor {
enum : uint16_t {
  kDims = 1,
  kDataType = 2,
  kSegment = 3,
  kFloats = 4,
  kInt32s = 5,
  kStrings = 6,
  kInt64s = 7,
  kName = 8,
  kRaw = 9,
  kDoubles = 10,
  kUint64s = 11,
  kExternalData = 13,
  kDataLocation = 14,
  kBorrowed = 1000  // Not the format's, and never in a file: see `TensorReader`.
};
}
namespace sparse_tensor {
enum : uint8_t { kValues = 1, kIndices = 2, kDims = 3 };
}
namespace value_info {
enum : uint8_t { kName = 1, kType = 2, kMetadata = 4 };
}
namespace value_type {
enum : uint8_t { kTensor = 1, kSequence = 4, kMap = 5, kSparse = 8, kOptional = 9 };
}
namespace container_type {
enum : uint8_t { kElement = 1 };
}
namespace map_type {
enum : uint8_t { kKeys = 1, kValues = 2 };
}
namespace tensor_type {
enum : uint8_t { kDataType = 1, kShape = 2 };
}
namespace tensor_shape {
enum : uint8_t { kDimensions = 1 };
}
namespace dimension {
enum : uint8_t { kValue = 1, kName = 2 };
}

}  // namespace rabbet::onnx
