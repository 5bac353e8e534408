#pragma once

#include "formats/onnx/onnx.h"
#include "formats/onnx/tuning/adapters.h"

namespace rabbet::onnx {

class OnnxTuning : public GraphTuning {
 public:
  explicit OnnxTuning(const OnnxSource& source);

 private:
  std::shared_ptr<const Source> copy_of_source() const override;
  std::shared_ptr<const Source> adapted(std::span<const NamedAdapter> adapters) const override;
  Edited with_head(int64_t classes, const Initializer& fresh) const override;
  void store(std::span<const Constant> elements, std::span<const NamedAdapter> adapters,
             const std::string& path) const override;

  Bytes structure() const;
  std::shared_ptr<const Source> reopened(ModelProto& model) const;

  const OnnxSource& source_;
  std::vector<Origin> origins_;  // Of the weights.
  Products products_;
};

}  // namespace rabbet::onnx
