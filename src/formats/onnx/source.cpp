// An ONNX model as a Source.
#include <filesystem>

#include "formats/containers.h"
#include "formats/onnx/lower.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/ports.h"
#include "formats/onnx/stretches.h"
#include "formats/onnx/tuning/tuning.h"
#include "formats/onnx/write/writer.h"

namespace rabbet {

OnnxSource::OnnxSource(const std::shared_ptr<const File>& file,
                       const std::optional<std::string>& path, const SourceOptions& options,
                       std::vector<Constant> borrowed)
    : options_(options), borrowed_(std::move(borrowed)) {
  // Writing opens the external data again, perhaps from another working folder.
  if (std::error_code ignored; path) path_ = std::filesystem::absolute(*path, ignored);
  format = "onnx";
  files = {file};
  strings = options.strings;
  body_ = onnx::parse_model(*this, path, options, borrowed_);
  int64_t next_input = 0, next_default = std::ssize(inputs);
  for (const onnx::NameSlot slot : body_->inputs)
    operands_.push_back(body_->constants[slot] ? next_default++ : next_input++);
  if (std::ranges::none_of(inputs, is_container) && std::ranges::none_of(outputs, is_container))
    stretches = onnx::cut_into_stretches(body_, operands_);
}

std::vector<Value> OnnxSource::lower_amended(Builder& builder, std::span<const Value> operands,
                                             const Watcher& watch,
                                             const onnx::Amender& amend) const {
  const auto operand = [&](size_t i) { return i < operands.size() ? operands[i] : Value(); };
  std::vector<onnx::AnyValue> items;
  size_t second = operands_.size();
  for (const size_t i : operands_) {
    const bool has_two = i < inputs.size() && is_container(inputs[i]);
    items.push_back(has_two ? onnx::from_port(inputs[i], {operand(i), operand(second++)})
                            : operand(i));
  }
  onnx::Walk walk(builder, *body_, watch, amend);
  const std::vector<onnx::AnyValue> given = walk.run(items);
  std::vector<Value> results(given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const onnx::PortValues port = onnx::to_port(builder, outputs[i], given[i]);
    results[i] = port.first;
    if (port.second) results.push_back(port.second);
  }
  return results;
}

std::unique_ptr<Writer> OnnxSource::writer() const {
  return onnx::make_writer(*this, *body_, path_);
}

std::unique_ptr<Tuning> OnnxSource::tuning() const {
  return std::make_unique<onnx::OnnxTuning>(*this);
}

std::shared_ptr<const Source> open_onnx(std::shared_ptr<const File> file,
                                        const std::optional<std::string>& path,
                                        const SourceOptions& options) {
  return std::make_shared<OnnxSource>(file, path, options);
}

}  // namespace rabbet
