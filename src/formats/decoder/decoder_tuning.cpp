#include "formats/decoder/decoder_tuning.h"

#include <algorithm>

#include "base/error.h"
#include "formats/decoder/module_tuning.h"
#include "formats/decoder/peft.h"
#include "formats/gguf/write.h"

namespace rabbet::decoder {
namespace {

std::vector<Module*> matrices_of(Decoder& decoder) {
  std::vector<Module*> all;
  for (const LinearGroup& group : linear_groups(decoder.settings, decoder.weights)) {
    for (Module& matrix : group.own) all.push_back(&matrix);
  }
  return all;
}

class DecoderTuning : public ModuleTuning {
 public:
  explicit DecoderTuning(const Decoder& decoder) : decoder_(decoder) {
    const auto add = [&](const Module& module) { add_tensors(module, decoder_.stored.tensors); };
    Weights& all = decoder_.weights;
    if (has_twin_head(decoder_.settings, all)) {
      decoder_.stored.tensors.at(all.head_name + ".weight") = all.head.weight =
          all.embedding.weight;
      all.is_tied = true;
    }
    add(all.embedding);
    for (const LayerWeights& layer : all.layers) {
      for (const Module* norm :
           {&layer.attention_norm, &layer.q_norm, &layer.k_norm, &layer.attention_output_norm,
            &layer.feed_forward_norm, &layer.feed_forward_output_norm})
        add(*norm);
    }
    add(all.final_norm);
    for (const Module* matrix : matrices_of(decoder_)) {
      add(*matrix);
      const bool is_head = matrix == &all.head;
      add_matrix(*matrix, is_head ? all.head_name : matrix->name, is_head);
    }
  }

  std::shared_ptr<const Source> with_adapters(std::span<const Adapter> adapters) const override {
    Decoder adapted = decoder_;
    attach(adapters, matrices_of(adapted));
    return main_signature_of(std::move(adapted));
  }

  std::shared_ptr<const Source> with_classes(int64_t /*classes*/,
                                             const Initializer& /*fresh*/) const override {
    fail(Error::Kind::argument, "a language model's classes are its tokens: it takes no new ones");
  }

  void write(std::span<const Constant> trained, const std::string& path) const override {
    Decoder edited = decoder_;
    if (std::ranges::any_of(weights, &NamedWeight::is_new)) {
      for (size_t i = 0; i < weights.size(); ++i) {
        if (trained[i] && !weights[i].is_new)
          refuse("an adapter cannot hold the trained weight '{}'", weights[i].name);
      }
      for (Module* matrix : matrices_of(edited)) update(matrix->adapter, trained);
      return write_adapter(edited, path);
    }
    auto& [tensors, files] = edited.stored;
    for (auto& [name, tensor] : tensors) update(tensor.data, trained);
    if (edited.folder) return edited.folder->write_copy(tensors, path);
    gguf::write(path, {*files[0], gguf::parse(files[0]).metadata}, tensors);
  }

 private:
  Decoder decoder_;
};

}  // namespace

std::unique_ptr<Tuning> tuning_of(const Decoder& decoder) {
  return std::make_unique<DecoderTuning>(decoder);
}

}  // namespace rabbet::decoder
