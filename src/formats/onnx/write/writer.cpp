#include "formats/onnx/write/writer.h"

#include "formats/onnx/fetch.h"
#include "formats/onnx/lower.h"
#include "formats/onnx/node_order.h"
#include "formats/onnx/write/apply.h"
#include "formats/onnx/write/opsets.h"
#include "formats/onnx/write/prune.h"
#include "formats/onnx/write/roles.h"
#include "formats/onnx/write/store.h"

namespace rabbet::onnx {
namespace {

// A body of this node alone. A walk over its own would cost as much as that has names.
Body alone(const SourceNode& node) {
  Body body;
  SourceNode& copy = body.nodes.emplace_back(node);
  const auto renumber = [&](std::vector<NameSlot>& slots, std::vector<NameSlot>& ports) {
    for (NameSlot& slot : slots) {
      ports.push_back(static_cast<NameSlot>(body.names.size()));
      body.names.emplace_back();
      if (slot != kNoSlot) slot = ports.back();
    }
  };
  renumber(copy.inputs, body.inputs);
  renumber(copy.outputs, body.outputs);
  copy.reads = body.inputs;
  body.constants.resize(body.names.size());
  put_in_order(body);
  return body;
}

class OnnxWriter : public Writer {
 public:
  OnnxWriter(const Source& source, const Body& body, std::optional<std::string> path)
      : file_(source.files[0]), path_(std::move(path)), index_(listing, body) {
    traits = {.bytes = DType::u8,
              .words = DType::u16,
              .centres_words = false,
              .has_float_results = true,
              .bounds_pairs = true,
              .has_negative_scales = true,
              .block_scales = DType::f32};
  }

  std::vector<Value> lower(Builder& builder, int64_t node,
                           std::span<const Value> operands) const override {
    const SourceNode& source = *index_.nodes[node].source;
    const Body body = alone(source);
    const Watcher nobody;
    const std::vector<AnyValue> inputs(operands.begin(), operands.end());
    std::vector<Value> results;
    for (const AnyValue& result : Walk(builder, body, nobody).run(inputs)) {
      if (!result.tensor && source.outputs[results.size()] != kNoSlot)
        refuse("node '{}' ({}) gives something other than tensors", source.name, source.type);
      results.push_back(result.tensor);
    }
    return results;
  }

  IntegerForm integer_form(int64_t node, int /*bits*/) const override {
    return integer_form_of(index_, node);
  }

  void write(const Edition& edition, const std::string& path) const override {
    ModelProto model(fetch_structure(*file_));
    raise_opset(model, apply_edition(model, index_, edition), index_);
    prune(model);
    store_model(model, file_, path_, path);
  }

 private:
  std::shared_ptr<const File> file_;
  std::optional<std::string> path_;
  ListingIndex index_;
};

}  // namespace

std::unique_ptr<Writer> make_writer(const Source& source, const Body& body,
                                    const std::optional<std::string>& path) {
  for (const OperatorUse& use : source.operators) {
    if (is_quantized_operator(use.name))
      fail(Error::Kind::argument, "the model is quantized already: it has {}", use.name);
  }
  return std::make_unique<OnnxWriter>(source, body, path);
}

}  // namespace rabbet::onnx
