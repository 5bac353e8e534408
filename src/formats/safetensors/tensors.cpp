#include "formats/safetensors/tensors.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <set>
#include <utility>

#include "base/allowance.h"
#include "base/error.h"
#include "formats/document.h"
#include "formats/folder.h"
#include "formats/magic.h"

namespace rabbet::safetensors {
namespace {

struct ElementType {
  std::string_view name;
  DType dtype;
};
constexpr ElementType kElementTypes[] = {{"F32", DType::f32},
                                         {"F16", DType::f16},
                                         {"BF16", DType::bf16},
                                         {"F64", DType::f64},
                                         {"I64", DType::i64}};

const Document& member(const Document& object, std::string_view name) {
  const Document* found = object.find(name);
  if (found == nullptr) fail("'{}' is missing", name);
  return *found;
}

Dims whole_numbers(const Document& entry, std::string_view name) {
  member(entry, name);
  Dims numbers;
  for (const Document& item : entry.list(name)) {
    const char* end = item.text.data() + item.text.size();
    int64_t number = -1;
    if (item.kind != "number" || std::from_chars(item.text.data(), end, number).ptr != end ||
        number < 0) {
      fail("'{}' must hold whole numbers that are not negative", name);
    }
    numbers.push_back(number);
  }
  return numbers;
}

StoredTensor locate(const std::shared_ptr<const File>& file, File::Range data,
                    const Document& entry) {
  const std::string& name = member(entry, "dtype").string();
  const ElementType* element = std::ranges::find(kElementTypes, name, &ElementType::name);
  if (element == std::end(kElementTypes)) refuse("the type {} is not supported", name);
  const Type type{element->dtype, whole_numbers(entry, "shape")};
  check_tensor(type.dtype, type.shape);
  const Dims offsets = whole_numbers(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[1] - offsets[0] != type.bytes()) {
    fail("the offsets {} do not fit {}", text(offsets), text(type));
  }
  if (std::cmp_greater(offsets[1], data.size())) {
    fail("its data lie past the end of the file, which may be cut off");
  }
  return {type.shape, Constant::stored(type, file, data.data() + offsets[0])};
}

// The file is the length of a header, that header in JSON, and the data.
void add_file(NamedTensors& all, const std::shared_ptr<const File>& file) {
  refuse_lookalike(file->head(), "a safetensors file");
  uint64_t length = 0;
  if (file->bytes().size() < sizeof length) fail("the file is too short to be safetensors");
  std::memcpy(&length, file->head().data(), sizeof length);
  const File::Range rest = file->bytes().subspan(sizeof length);
  if (length > rest.size()) fail("the file is cut off, or is not safetensors");
  const Document header = read_json_object(*file, rest.first(length));
  const File::Range data = rest.subspan(length);

  all.files.push_back(file);
  size_t total = 0;
  for (const Document& entry : header.items) {
    if (entry.key == "__metadata__") continue;
    try {
      spend_copied(sizeof(StoredTensor) + entry.key.size());
      const StoredTensor tensor = locate(file, data, entry);
      total += tensor.data.type().bytes();
      // Tensors that overlap would let a small file ask for any amount of memory.
      if (total > data.size()) fail("its data overlap those of others");
      if (!all.tensors.emplace(entry.key, tensor).second) fail("it appears twice");
    } catch (const Error& error) {
      fail(error.kind(), "tensor '{}': {}", entry.key, error.what());
    }
  }
}

}  // namespace

NamedTensors read_tensors(const std::shared_ptr<const File>& file) {
  NamedTensors all;
  add_file(all, file);
  return all;
}

NamedTensors read_shards(const std::string& folder, const std::string& index, bool copy_files) {
  const std::string anchor = std::filesystem::path(folder) / index;
  const auto listing = File::open(file_under(folder, anchor, index, "the index"));
  const Document root = read_json_object(*listing, listing->bytes());
  const Document& places = member(root, "weight_map");
  std::set<std::string> names;
  for (const Document& place : places.items) names.insert(place.string());

  NamedTensors all;
  for (const std::string& name : names) {
    const auto file = File::open(file_under(folder, anchor, name, "the shard"), copy_files);
    credit_file(file->bytes().size());
    try {
      add_file(all, file);
    } catch (const Error& error) {
      fail(error.kind(), "'{}': {}", name, error.what());
    }
  }
  for (const Document& place : places.items) {
    if (!all.tensors.contains(place.key)) fail("'{}' has no tensor '{}'", place.text, place.key);
  }
  return all;
}

}  // namespace rabbet::safetensors
