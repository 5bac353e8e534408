// What a file of weights without a graph holds.
#pragma once

#include <map>

#include "base/file.h"
#include "ir/constant.h"

namespace rabbet {

struct StoredTensor {
  Shape shape;
  // Numbers of that shape or, with a format, bytes: the last axis holds a row's blocks.
  Constant data;
  const BlockFormat* format = nullptr;
};

using TensorsByName = std::map<std::string, StoredTensor, std::less<>>;

struct NamedTensors {
  TensorsByName tensors;
  std::vector<std::shared_ptr<const File>> files;
};

}  // namespace rabbet
