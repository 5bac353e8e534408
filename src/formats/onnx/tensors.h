// The messages that describe tensors: their elements, and their declared types.
#pragma once

#include <optional>

#include "formats/source.h"

namespace rabbet::onnx {

// From TensorProto.DataType. Refuses complex numbers, and codes that it does not know.
DType dtype_of(int64_t code);
int64_t code_of(DType dtype);

// From a ValueInfoProto. A type that cannot be an input or an output sets `problem`.
TensorInfo read_value_info(std::string_view message, std::string& problem);

// Makes constants without reading their elements, unless they are few.
class TensorReader {
 public:
  // `files` begins with the model's own; files of external data are added to it. A model that
  // was edited in memory has only the positions of its large tensors in `borrowed`.
  TensorReader(std::vector<std::shared_ptr<const File>>& files,
               const std::optional<std::string>& model_path, const SourceOptions& options,
               std::span<const Constant> borrowed)
      : files_(files), model_path_(model_path), options_(options), borrowed_(borrowed) {}

  Constant dense(std::string_view message);
  Constant sparse(std::string_view message);

 private:
  Constant read(std::string_view message);
  Constant interned(const Type& type, std::string_view message);
  Constant external(const Type& type, std::string_view message);
  std::shared_ptr<const File> open(const std::string& location);

  std::vector<std::shared_ptr<const File>>& files_;
  std::optional<std::string> model_path_;
  const SourceOptions& options_;
  std::span<const Constant> borrowed_;
  std::map<std::string, std::shared_ptr<const File>> opened_, by_path_;
};

}  // namespace rabbet::onnx
