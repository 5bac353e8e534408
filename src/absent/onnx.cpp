// Stands for formats/onnx in a build without it.
#include "formats/onnx/onnx.h"

#include "base/error.h"

namespace rabbet {

std::shared_ptr<const Source> open_onnx(std::shared_ptr<const File>,
                                        const std::optional<std::string>&, const SourceOptions&) {
  refuse("this build reads no ONNX files (RABBET_ONNX is off), and the file is of no other format");
}

}  // namespace rabbet
