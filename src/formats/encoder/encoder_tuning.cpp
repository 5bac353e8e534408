#include "formats/encoder/encoder_tuning.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "formats/decoder/module_tuning.h"

namespace rabbet::encoder {
namespace {

constexpr std::string_view kLabelKeys[] = {"id2label", "label2id", "num_labels", "problem_type"};

std::vector<Module*> matrices_of(Network& network) {
  std::vector<Module*> all;
  for (Layer& layer : network.layers) {
    for (Module* matrix :
         {&layer.q, &layer.k, &layer.v, &layer.attention_output, &layer.up, &layer.down})
      all.push_back(matrix);
  }
  for (Module* matrix : {&network.pooler, &network.classifier}) {
    if (*matrix) all.push_back(matrix);
  }
  return all;
}

// Numbers stay as they were written: transformers tells 1.0 from 1.
std::string json_text(const Document& value) {
  const bool is_object = value.kind == "object";
  if (value.kind == "string") return Json(value.text).text();
  if (value.kind == "null") return "null";
  if (!is_object && value.kind != "list") return value.text;
  std::string items;
  for (const Document& item : value.items) {
    if (!items.empty()) items += ", ";
    if (is_object) items += Json(item.key).text() + ": ";
    items += json_text(item);
  }
  return is_object ? "{" + items + "}" : "[" + items + "]";
}

void write_config(const decoder::ModelFolder& folder, int64_t labels, const std::string& path) {
  const auto file = File::open(folder.path_of("config.json"));
  std::string text = fmt::format(R"({{"num_labels": {})", labels);
  const Document config = read_json_object(*file, file->bytes());
  for (const Document& item : config.items) {
    if (std::ranges::count(kLabelKeys, item.key) == 0)
      text += fmt::format(",\n {}: {}", Json(item.key).text(), json_text(item));
  }
  decoder::write_file(path + "/config.json", text + "}\n");
}

class EncoderTuning : public decoder::ModuleTuning {
 public:
  explicit EncoderTuning(Encoder encoder) : encoder_(std::move(encoder)) {
    Network& network = encoder_.network;
    const auto add = [&](const Module& module) {
      add_tensors(module, encoder_.stored.tensors,
                  encoder_.has_new_classes && &module == &network.classifier);
    };
    for (const Module* module : {&network.words, &network.positions, &network.token_types,
                                 &network.embedding_norm, &network.distance_bias})
      add(*module);
    for (const Layer& layer : network.layers) {
      add(layer.attention_norm);
      add(layer.output_norm);
    }
    for (const Module* matrix : matrices_of(network)) {
      add(*matrix);
      add_matrix(*matrix, matrix->name);
    }
  }

  std::shared_ptr<const Source> with_adapters(std::span<const Adapter> adapters) const override {
    Encoder adapted = encoder_;
    decoder::attach(adapters, matrices_of(adapted.network));
    return source_of(std::move(adapted));
  }

  std::shared_ptr<const Source> with_classes(int64_t classes,
                                             const Initializer& fresh) const override {
    Encoder edited = encoder_;
    Module& last = edited.network.classifier;
    if (!last) {
      fail(Error::Kind::argument,
           "the model has no classifier to replace: its config.json names no architecture that "
           "ends in ForSequenceClassification");
    }
    const int64_t depth = last.weight.shape[1];
    const auto zeros = [classes] {
      Tensor tensor(DType::f32, {classes});
      std::ranges::fill(tensor.as<float>(), 0.F);
      return tensor;
    };
    TensorsByName& stored = edited.stored.tensors;
    stored[last.name + ".weight"] = last.weight = {{classes, depth}, fresh(classes, depth)};
    stored[last.name + ".bias"] =
        last.bias = {{classes}, Constant::decoded({DType::f32, {classes}}, zeros)};
    edited.has_new_classes = true;
    return source_of(std::move(edited));
  }

  void write(std::span<const Constant> trained, const std::string& path) const override {
    Encoder edited = encoder_;
    TensorsByName& stored = edited.stored.tensors;
    for (auto& [name, tensor] : stored) update(tensor.data, trained);
    for (Module* matrix : matrices_of(edited.network)) {
      decoder::LowRank& adapter = matrix->adapter;
      if (!adapter) continue;
      update(adapter, trained);
      Builder builder;
      const auto floats = [&](const Constant& x) { return decoder::as_floats(builder, x); };
      Constant& weight = stored.at(matrix->name + ".weight").data;
      weight = (floats(weight) + matmul(floats(adapter.up) * adapter.scale, floats(adapter.down)))
                   .constant();
    }
    edited.folder.write_copy(stored, path);
    if (edited.has_new_classes)
      write_config(edited.folder, edited.network.classifier.weight.shape[0], path);
  }

 private:
  Encoder encoder_;
};

}  // namespace

std::unique_ptr<Tuning> tuning_of(const Encoder& encoder) {
  return std::make_unique<EncoderTuning>(encoder);
}

}  // namespace rabbet::encoder
