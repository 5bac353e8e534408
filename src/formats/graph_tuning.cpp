#include "formats/graph_tuning.h"

#include <algorithm>

#include "base/error.h"
#include "base/watch.h"
#include "formats/weight_rules.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

constexpr std::string_view kAdapterMark = ".lora_";

// w + scale * up down
Constant merged(const Constant& w, bool is_flipped, const Adapter& adapter) {
  // w += a b, with b[rank,columns] along w's rows.
  const Constant a = is_flipped ? flipped(adapter.down) : adapter.up;
  const Constant b = is_flipped ? flipped(adapter.up) : adapter.down;
  return Constant::decoded(w.type(), [=, scale = adapter.scale] {
    const std::vector<double> left = to_reals(a.load()), right = to_reals(b.load());
    const int64_t rank = b.type().shape[0], columns = b.type().shape[1];
    const Tensor old = w.load(), sum(DType::f32, old.shape());
    std::vector<double> change(columns);
    for (int64_t row = 0; row < a.type().shape[0]; ++row) {
      check_watch();
      std::ranges::fill(change, 0);
      for (int64_t r = 0; r < rank; ++r) {
        for (int64_t i = 0; i < columns; ++i)
          change[i] += left[row * rank + r] * right[r * columns + i];
      }
      const float* from = static_cast<const float*>(old.data()) + row * columns;
      float* to = static_cast<float*>(sum.data()) + row * columns;
      for (int64_t i = 0; i < columns; ++i) to[i] = static_cast<float>(from[i] + scale * change[i]);
    }
    return sum;
  });
}

}  // namespace

class GraphTuning::EditedSource : public Source {
 public:
  EditedSource(const GraphTuning& from, Edited edited, std::vector<NamedAdapter> adapters = {})
      : Source(*edited.source),
        edited(std::move(edited)),
        adapters(std::move(adapters)),
        before(from.copy_of_source()) {
    files.insert(files.end(), before->files.begin(), before->files.end());
    for (const NamedWeight& weight : from.weights) {
      if (weight.is_new) this->edited.new_weights.push_back(weight.name);
    }
  }

  std::vector<Value> lower(Builder& builder, std::span<const Value> operands,
                           const Watcher& watch) const override {
    return edited.source->lower(builder, operands, watch);
  }

  std::unique_ptr<Tuning> tuning() const override {
    std::unique_ptr<Tuning> tuning = edited.source->tuning();
    static_cast<GraphTuning&>(*tuning).edits_ = this;
    std::map<std::string, int64_t> names;
    for (const std::string& name : edited.new_weights) ++names[name];
    for (NamedWeight& weight : tuning->weights) {
      weight.is_new = names.contains(weight.name);
      weight.is_literal &= !weight.is_new;
    }
    return tuning;
  }

  Edited edited;
  std::vector<NamedAdapter> adapters;
  std::shared_ptr<const Source> before;
};

bool is_adapter_name(std::string_view name) {
  return name.find(kAdapterMark) != std::string_view::npos;
}

std::shared_ptr<const Source> GraphTuning::with_adapters(std::span<const Adapter> adapters) const {
  UniqueNames unique;
  for (const NamedWeight& weight : weights) unique(weight.name);
  std::vector<NamedAdapter> named;
  std::vector<std::string> names;
  for (const Adapter& adapter : adapters) {
    const auto name = [&](char letter) {
      return names.emplace_back(
          unique(fmt::format("{}{}{}", matrices[adapter.matrix].name, kAdapterMark, letter)));
    };
    named.push_back({adapter, name('A'), name('B')});
  }
  return std::make_shared<EditedSource>(*this, Edited{adapted(named), std::move(names)}, named);
}

std::shared_ptr<const Source> GraphTuning::with_classes(int64_t classes,
                                                        const Initializer& fresh) const {
  return std::make_shared<EditedSource>(*this, with_head(classes, fresh));
}

// Adapters are written into the model as it was without them.
void GraphTuning::write(std::span<const Constant> trained, const std::string& path) const {
  const bool is_adapted = edits_ != nullptr && !edits_->adapters.empty();
  const std::unique_ptr<Tuning> unadapted = is_adapted ? edits_->before->tuning() : nullptr;
  const GraphTuning& base = is_adapted ? static_cast<const GraphTuning&>(*unadapted) : *this;
  std::map<std::string, Constant> by_name;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (trained[i])
      by_name[weights[i].name] = converted(trained[i], weights[i].constant.type().dtype);
  }
  std::vector<Constant> elements;
  elements.reserve(base.weights.size());
  for (const NamedWeight& weight : base.weights) elements.push_back(by_name[weight.name]);
  std::vector<NamedAdapter> unmerged;
  for (size_t i = 0; is_adapted && i < edits_->adapters.size(); ++i) {
    NamedAdapter adapter = edits_->adapters[i];
    if (const Constant down = by_name[adapter.down_name]) adapter.down = down;
    if (const Constant up = by_name[adapter.up_name]) adapter.up = up;
    if (const auto [weight, is_flipped] = base.merges_[adapter.matrix]; weight) {
      Constant& sum = elements[*weight];
      sum = merged(sum ? sum : base.weights[*weight].constant, is_flipped, adapter);
    } else {
      unmerged.push_back(std::move(adapter));
    }
  }
  base.store(elements, unmerged, path);
}

}  // namespace rabbet
