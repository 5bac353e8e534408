// A file as it is written: what its subgraphs share, and all that lies around them.
#pragma once

#include "formats/tflite/write/flat_builder.h"
#include "formats/tflite/write/original.h"

namespace rabbet::tflite {

// Of TensorFlow Lite: major and minor.
using Release = std::pair<int, int>;

// For metadata that goes by the positions of tensors, nodes or bytes. Runtimes do without it.
bool is_positional(std::string_view name);

class NewModel {
 public:
  NewModel(const Original& original, const Edition& edition);

  void write(const std::string& path);

  // These give a position in the model's list, which holds nothing twice.
  uint32_t buffer(Bytes data);
  uint32_t copied_buffer(uint32_t index);
  uint32_t builtin_code(int code, int version);
  // That of a node in the original, with no less than this version.
  uint32_t copied_code(const FlatTable& node, int version);

  void needs(Release release) { release_ = std::max(release_, release); }
  // Null for a tensor of the listing.
  const Edition::Tensor* edited(TensorId tensor) const;

  const Original& original;
  const Edition& edition;
  FlatBuilder out;

 private:
  uint32_t enter(std::vector<Field>& list, const Fields& fields);
  std::vector<Field> metadata();

  std::vector<FlatTable> old_codes_;
  std::vector<Field> buffers_, codes_;
  // In those lists, by a table's place. No code that is written equals a buffer.
  std::map<int64_t, int64_t> positions_;
  std::map<int64_t, int64_t> copied_buffers_;
  Release release_;
};

}  // namespace rabbet::tflite
