#include "formats/onnx/tuning/tuning.h"

#include "base/error.h"
#include "formats/onnx/fetch.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/write/store.h"

namespace rabbet::onnx {

OnnxTuning::OnnxTuning(const OnnxSource& source) : source_(source) {
  FoundWeights found =
      find_weights(*source.body_, single(fetch_structure(*source.files[0]), model::kGraph));
  weights = std::move(found.weights);
  origins_ = std::move(found.origins);
}

std::shared_ptr<const Source> OnnxTuning::with_adapters(std::span<const Adapter>) const {
  refuse("an ONNX model takes no adapters");
}

std::shared_ptr<const Source> OnnxTuning::with_classes(int64_t, const Initializer&) const {
  refuse("an ONNX model takes no new classes");
}

void OnnxTuning::write(std::span<const Constant> trained, const std::string& path) const {
  ModelProto model(fetch_structure(*source_.files[0]));
  model.borrowed = source_.borrowed_;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (trained[i])
      model.replaced[origins_[i]] = converted(trained[i], weights[i].constant.type().dtype);
  }
  store_model(model, source_.files[0], source_.path_, path);
}

}  // namespace rabbet::onnx
