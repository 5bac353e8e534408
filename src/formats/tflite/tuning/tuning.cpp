#include "formats/tflite/tuning/tuning.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/scope_exit.h"
#include "formats/tflite/tuning/adapters.h"
#include "formats/tflite/tuning/head.h"
#include "formats/tflite/tuning/weights.h"
#include "formats/weight_rules.h"

namespace rabbet::tflite {
namespace {

// On the disk, so that the weights that stay are not held twice. Its name is gone at once.
std::shared_ptr<const File> as_temporary_file(Patch& patch) {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(ignored);
  std::string path = folder / "rabbet-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) {
    fail(Error::Kind::file, "cannot make a temporary file in '{}': {}; set TMPDIR", folder.string(),
         std::strerror(errno));
  }
  close(descriptor);
  const ScopeExit remove([&] { unlink(path.c_str()); });
  patch.write(path);
  return File::open(path);
}

class FileTuning : public GraphTuning {
 public:
  FileTuning(std::shared_ptr<const ModelDef> model, size_t entry, Enter enter)
      : model_(std::move(model)),
        entry_(entry),
        enter_(std::move(enter)),
        reached_(reached_from(*model_, entry)),
        matrices_(find_matrices(*model_, reached_)) {
    FoundWeights found = find_weights(*model_, reached_);
    weights = std::move(found.weights);
    positions_ = std::move(found.positions);
    UniqueNames unique;
    for (const Matrix& matrix : matrices_) {
      // The positions ascend.
      const size_t weight = std::lower_bound(positions_.begin(), positions_.end(), matrix.tensor) -
                            positions_.begin();
      const bool is_weight = weight < positions_.size() && positions_[weight] == matrix.tensor;
      const TensorDef& tensor = model_->subgraphs[matrix.tensor.graph].tensors[matrix.tensor.index];
      matrices.push_back(
          {unique(is_weight ? weights[weight].name : tensor.name), matrix.rows, matrix.depth});
      merges_.push_back({std::nullopt, matrix.is_flipped});
      if (is_weight && matrix.takes_sum) merges_.back().weight = weight;
    }
  }

 private:
  std::shared_ptr<const Source> copy_of_source() const override { return enter_(model_); }

  std::shared_ptr<const Source> adapted(std::span<const NamedAdapter> adapters) const override {
    Patch patch(*model_);
    add_adapters(patch, adapters);
    return reopened(patch);
  }

  Edited with_head(int64_t classes, const Initializer& fresh) const override {
    Patch patch(*model_);
    std::vector<std::string> names = replace_head(patch, entry_, classes, fresh);
    return {reopened(patch), std::move(names)};
  }

  void store(std::span<const Constant> elements, std::span<const NamedAdapter> adapters,
             const std::string& path) const override {
    Patch patch(*model_);
    put_weights(patch, reached_, positions_, elements);
    add_adapters(patch, adapters);
    patch.write(path);
  }

  void add_adapters(Patch& patch, std::span<const NamedAdapter> adapters) const {
    for (const NamedAdapter& adapter : adapters)
      add_adapter(patch, matrices_[adapter.matrix], adapter);
  }

  std::shared_ptr<const Source> reopened(Patch& patch) const {
    return enter_(parse(as_temporary_file(patch), model_->options));
  }

  std::shared_ptr<const ModelDef> model_;
  size_t entry_;
  Enter enter_;
  std::vector<uint8_t> reached_;
  std::vector<Matrix> matrices_;
  std::vector<Position> positions_;  // Of the weights.
};

}  // namespace

std::unique_ptr<Tuning> make_tuning(std::shared_ptr<const ModelDef> model, size_t entry,
                                    Enter enter) {
  return std::make_unique<FileTuning>(std::move(model), entry, std::move(enter));
}

}  // namespace rabbet::tflite
