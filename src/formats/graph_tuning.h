// The tuning of a format that holds a graph. New layers go into a copy of the file, which is then
// read like any other.
#pragma once

#include "formats/tuning.h"

namespace rabbet {

struct NamedAdapter : Adapter {
  std::string down_name, up_name;
};

// An adapter's own matrices take no adapter.
bool is_adapter_name(std::string_view name);

class GraphTuning : public Tuning {
 public:
  std::shared_ptr<const Source> with_adapters(std::span<const Adapter> adapters) const final;
  std::shared_ptr<const Source> with_classes(int64_t classes, const Initializer& fresh) const final;
  void write(std::span<const Constant> trained, const std::string& path) const final;

 protected:
  // A source whose tuning is a GraphTuning.
  struct Edited {
    std::shared_ptr<const Source> source;
    std::vector<std::string> new_weights;
  };
  // The float32 weight that a matrix is, if nothing but its products reads that.
  struct Merge {
    std::optional<size_t> weight;
    bool is_flipped = false;  // It is [depth,rows].
  };

  virtual std::shared_ptr<const Source> copy_of_source() const = 0;
  virtual std::shared_ptr<const Source> adapted(std::span<const NamedAdapter> adapters) const = 0;
  virtual Edited with_head(int64_t classes, const Initializer& fresh) const = 0;
  // `elements` has an entry for each weight, which is empty or of its type. Adapters become nodes.
  virtual void store(std::span<const Constant> elements, std::span<const NamedAdapter> adapters,
                     const std::string& path) const = 0;

  std::vector<Merge> merges_;  // One for each matrix.

 private:
  class EditedSource;

  const EditedSource* edits_ = nullptr;  // Null for a file as it is.
};

}  // namespace rabbet
