// The way in to the ONNX writer.
#pragma once

#include "formats/onnx/model.h"
#include "formats/writer.h"

namespace rabbet::onnx {

// `body` is the main graph of `source`, whose file lies at `path`.
std::unique_ptr<Writer> make_writer(const Source& source, const Body& body,
                                    const std::optional<std::string>& path);

}  // namespace rabbet::onnx
