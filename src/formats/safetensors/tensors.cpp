#include "formats/safetensors/tensors.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <set>
#include <utility>

#include "base/allowance.h"
#include "base/error.h"
#include "base/json.h"
#include "base/new_file.h"
#include "base/watch.h"
#include "formats/document.h"
#include "formats/folder.h"
#include "formats/magic.h"

namespace rabbet::safetensors {
namespace {

constexpr std::string_view kMetadataKey = "__metadata__";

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
std::pair<Document, File::Range> header_and_data(const File& file) {
  refuse_lookalike(file.head(), "a safetensors file");
  uint64_t length = 0;
  if (file.bytes().size() < sizeof length) fail("the file is too short to be safetensors");
  std::memcpy(&length, file.head().data(), sizeof length);
  const File::Range rest = file.bytes().subspan(sizeof length);
  if (length > rest.size()) fail("the file is cut off, or is not safetensors");
  return {read_json_object(file, rest.first(length)), rest.subspan(length)};
}

void add_file(NamedTensors& all, const std::shared_ptr<const File>& file) {
  const auto [header, data] = header_and_data(*file);
  all.files.push_back(file);
  size_t total = 0;
  for (const Document& entry : header.items) {
    if (entry.key == kMetadataKey) continue;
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

Metadata read_metadata(const File& file) {
  const Document header = header_and_data(file).first;
  Metadata metadata;
  if (const Document* entries = header.find(kMetadataKey)) {
    for (const Document& entry : entries->items) metadata[entry.key] = entry.string();
  }
  return metadata;
}

void write_tensors(const std::string& path, const std::map<std::string, Constant>& tensors,
                   const Metadata& metadata) {
  const auto listed = [](const Dims& numbers) {
    Json list = Json::array();
    for (const int64_t number : numbers) list.push(number);
    return list;
  };
  Json notes = Json::object();
  for (const auto& [key, value] : metadata) notes.add(key, value);
  Json header = Json::object({{kMetadataKey, notes}});
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const Type& type = tensor.type();
    const ElementType* element = std::ranges::find(kElementTypes, type.dtype, &ElementType::dtype);
    if (element == std::end(kElementTypes)) refuse("the type {} is not supported", text(type));
    header.add(name, Json::object({{"dtype", element->name},
                                   {"shape", listed(type.shape)},
                                   {"data_offsets", listed({offset, offset + type.bytes()})}}));
    offset += type.bytes();
  }
  std::string head = header.text();
  const uint64_t length = round_up(std::ssize(head), sizeof(uint64_t));
  head.resize(length, ' ');
  NewFile file(path);
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(head);
  for (const auto& [name, constant] : tensors) {
    check_watch();
    const Tensor tensor = constant.load();
    file.write({static_cast<const std::byte*>(tensor.data()), tensor.bytes()});
  }
  file.close();
}

}  // namespace rabbet::safetensors
