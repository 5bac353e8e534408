// The tensors of safetensors files, which stay there.
#pragma once

#include "formats/named_tensors.h"

namespace rabbet::safetensors {

NamedTensors read_tensors(const std::shared_ptr<const File>& file);

// Those of all the shards that the file `index` in a folder names.
NamedTensors read_shards(const std::string& folder, const std::string& index, bool copy_files);

using Metadata = std::map<std::string, std::string>;
Metadata read_metadata(const File& file);

// Each tensor is loaded only as it is written.
void write_tensors(const std::string& path, const std::map<std::string, Constant>& tensors,
                   const Metadata& metadata);

}  // namespace rabbet::safetensors
