#pragma once

#include "base/file.h"
#include "formats/onnx/write/protos.h"

namespace rabbet::onnx {

// Writes a model that was read from `source`, which lies at `source_path`. All its tensors go in
// the one file, unless that would pass 2 GB: the large ones then go in `path` + ".data".
void store_model(const ModelProto& model, const std::shared_ptr<const File>& source,
                 const std::optional<std::string>& source_path, const std::string& path);

// The same as a file in memory, which has only the positions of its large tensors in `borrowed`.
std::shared_ptr<const File> store_in_memory(const ModelProto& model,
                                            const std::shared_ptr<const File>& source,
                                            const std::optional<std::string>& source_path,
                                            std::vector<Constant>& borrowed);

}  // namespace rabbet::onnx
