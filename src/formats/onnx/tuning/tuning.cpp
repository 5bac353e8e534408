#include "formats/onnx/tuning/tuning.h"

#include <algorithm>

#include "formats/onnx/fetch.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/tuning/head.h"
#include "formats/onnx/tuning/weights.h"
#include "formats/onnx/write/store.h"

namespace rabbet::onnx {

OnnxTuning::OnnxTuning(const OnnxSource& source)
    : source_(source), products_(find_products(*source.body_)) {
  FoundWeights found = find_weights(*source.body_, single(structure(), model::kGraph));
  weights = std::move(found.weights);
  origins_ = std::move(found.origins);
  UniqueNames unique;
  for (const Products::Matrix& matrix : products_.matrices) {
    // The origins ascend.
    const size_t weight = std::ranges::lower_bound(origins_, matrix.origin) - origins_.begin();
    const bool is_weight = weight < origins_.size() && origins_[weight] == matrix.origin;
    matrices.push_back(
        {unique(is_weight ? weights[weight].name : matrix.name), matrix.rows, matrix.depth});
    merges_.push_back({std::nullopt, matrix.is_flipped});
    if (is_weight && matrix.takes_sum) merges_.back().weight = weight;
  }
}

Bytes OnnxTuning::structure() const { return fetch_structure(*source_.files[0]); }

std::shared_ptr<const Source> OnnxTuning::copy_of_source() const {
  return std::make_shared<OnnxSource>(source_);
}

std::shared_ptr<const Source> OnnxTuning::reopened(ModelProto& model) const {
  model.borrowed = source_.borrowed_;
  std::vector<Constant> borrowed;
  const auto file = store_in_memory(model, source_.files[0], source_.path_, borrowed);
  return std::make_shared<OnnxSource>(file, std::nullopt, source_.options_, std::move(borrowed));
}

std::shared_ptr<const Source> OnnxTuning::adapted(std::span<const NamedAdapter> adapters) const {
  ModelProto model(structure());
  add_adapters(model, *source_.body_, products_, adapters);
  return reopened(model);
}

GraphTuning::Edited OnnxTuning::with_head(int64_t classes, const Initializer& fresh) const {
  ModelProto model(structure());
  std::vector<std::string> names = replace_head(model, *source_.body_, classes, fresh);
  return {reopened(model), std::move(names)};
}

void OnnxTuning::store(std::span<const Constant> elements, std::span<const NamedAdapter> adapters,
                       const std::string& path) const {
  ModelProto model(structure());
  model.borrowed = source_.borrowed_;
  for (size_t i = 0; i < weights.size(); ++i) model.replaced[origins_[i]] = elements[i];
  if (!adapters.empty()) add_adapters(model, *source_.body_, products_, adapters);
  store_model(model, source_.files[0], source_.path_, path);
}

}  // namespace rabbet::onnx
