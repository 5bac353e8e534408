// The way in to the ONNX importer.
#pragma once

#include "formats/source.h"

namespace rabbet {

namespace onnx {
struct Body;
class OnnxTuning;

// Sees each tensor that a node gives, and gives what is to stand for it.
using Amender =
    std::function<Value(std::string_view type, std::span<const Value> operands, Value result)>;
}  // namespace onnx

class OnnxSource : public Source {
 public:
  // The arguments are those of `open_onnx`, and the last is that of `TensorReader`.
  OnnxSource(const std::shared_ptr<const File>& file, const std::optional<std::string>& path,
             const SourceOptions& options, std::vector<Constant> borrowed = {});

  std::vector<Value> lower(Builder& builder, std::span<const Value> operands,
                           const Watcher& watch) const override {
    return lower_amended(builder, operands, watch, {});
  }
  // `amend` may be empty.
  std::vector<Value> lower_amended(Builder& builder, std::span<const Value> operands,
                                   const Watcher& watch, const onnx::Amender& amend) const;
  std::unique_ptr<Writer> writer() const override;
  std::unique_ptr<Tuning> tuning() const override;

 private:
  friend class onnx::OnnxTuning;

  std::optional<std::string> path_;
  SourceOptions options_;
  std::vector<Constant> borrowed_;
  std::shared_ptr<const onnx::Body> body_;
  Dims operands_;  // For each of the body's inputs, its position among `lower`'s.
};

// `path` is where the file lies. Without one, weights in other files are refused.
std::shared_ptr<const Source> open_onnx(std::shared_ptr<const File> file,
                                        const std::optional<std::string>& path,
                                        const SourceOptions& options);

}  // namespace rabbet
