// The tensors of a GGUF model, which stay in its files.
#pragma once

#include "formats/gguf/parse.h"
#include "formats/named_tensors.h"

namespace rabbet::gguf {

// Fails, naming the right file, if this is a later part of a model.
void expect_first_part(const Metadata& metadata);

// `header` is that of `file`. Further parts are found by the name in `path`.
NamedTensors read_tensors(const std::shared_ptr<const File>& file, const Header& header,
                          const std::optional<std::string>& path, bool copy_files);

// GGML's number for a tensor's type, which must be one that is read.
uint32_t type_number(const StoredTensor& tensor);

}  // namespace rabbet::gguf
