// The tensors of safetensors files, which stay there.
#pragma once

#include "formats/named_tensors.h"

namespace rabbet::safetensors {

NamedTensors read_tensors(const std::shared_ptr<const File>& file);

// Those of all the shards that the file `index` in a folder names.
NamedTensors read_shards(const std::string& folder, const std::string& index, bool copy_files);

}  // namespace rabbet::safetensors
