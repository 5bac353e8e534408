// An ONNX model as a Source.
#include "formats/onnx/lower.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/stretches.h"

namespace rabbet {

OnnxSource::OnnxSource(const std::shared_ptr<const File>& file,
                       const std::optional<std::string>& path, const SourceOptions& options) {
  format = "onnx";
  files = {file};
  body_ = onnx::parse_model(*this, path, options);
  int64_t next_input = 0, next_default = std::ssize(inputs);
  for (const onnx::NameSlot slot : body_->inputs)
    operands_.push_back(body_->constants[slot] ? next_default++ : next_input++);
  stretches = onnx::cut_into_stretches(body_, operands_);
}

std::vector<Value> OnnxSource::lower_amended(Builder& builder, std::span<const Value> operands,
                                             const Watcher& watch,
                                             const onnx::Amender& amend) const {
  std::vector<onnx::AnyValue> items;
  for (const size_t position : operands_) {
    items.emplace_back(position < operands.size() ? operands[position] : Value());
  }
  return onnx::Walk(builder, *body_, watch, amend).run_to_tensors(items);
}

std::shared_ptr<const Source> open_onnx(std::shared_ptr<const File> file,
                                        const std::optional<std::string>& path,
                                        const SourceOptions& options) {
  return std::make_shared<OnnxSource>(file, path, options);
}

}  // namespace rabbet
