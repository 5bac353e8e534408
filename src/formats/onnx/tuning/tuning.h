#pragma once

#include "formats/onnx/onnx.h"
#include "formats/onnx/tuning/weights.h"

namespace rabbet::onnx {

class OnnxTuning : public Tuning {
 public:
  explicit OnnxTuning(const OnnxSource& source);

  std::shared_ptr<const Source> with_adapters(std::span<const Adapter> adapters) const override;
  std::shared_ptr<const Source> with_classes(int64_t classes,
                                             const Initializer& fresh) const override;
  void write(std::span<const Constant> trained, const std::string& path) const override;

 private:
  const OnnxSource& source_;
  std::vector<Origin> origins_;  // Of the weights.
};

}  // namespace rabbet::onnx
