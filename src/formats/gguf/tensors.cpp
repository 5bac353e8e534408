#include "formats/gguf/tensors.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/allowance.h"
#include "base/error.h"
#include "formats/folder.h"

namespace rabbet::gguf {
namespace {

struct TensorType {
  uint32_t number;
  std::string_view name;
  std::optional<DType> dtype;  // uint8 for blocks; empty if it is not supported.
};

// clang-format off
constexpr TensorType kTensorTypes[] = {
    {0, "F32", DType::f32},  {1, "F16", DType::f16},    {30, "BF16", DType::bf16},
    {2, "Q4_0", DType::u8},  {3, "Q4_1", DType::u8},    {6, "Q5_0", DType::u8},
    {7, "Q5_1", DType::u8},  {8, "Q8_0", DType::u8},    {10, "Q2_K", DType::u8},
    {11, "Q3_K", DType::u8}, {12, "Q4_K", DType::u8},   {13, "Q5_K", DType::u8},
    {14, "Q6_K", DType::u8}, {20, "IQ4_NL", DType::u8}, {23, "IQ4_XS", DType::u8},
    {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},
    {21, "IQ3_S"}, {22, "IQ2_S"}, {24, "I8"},      {25, "I16"},    {26, "I32"},     {27, "I64"},
    {28, "F64"},   {29, "IQ1_M"}, {34, "TQ1_0"},   {35, "TQ2_0"},  {39, "MXFP4"},   {40, "NVFP4"},
    {41, "Q1_0"}};
// clang-format on

StoredTensor locate(const std::shared_ptr<const File>& file, File::Range data,
                    const TensorDef& def) {
  const TensorType* type = std::ranges::find(kTensorTypes, def.type, &TensorType::number);
  if (type == std::end(kTensorTypes)) refuse("the GGUF type {} is unknown", def.type);
  if (!type->dtype) refuse("the GGUF type {} is not supported", type->name);
  const BlockFormat* format = find_block_format(type->name);
  Type stored{*type->dtype, def.shape};
  check_tensor(stored.dtype, stored.shape);
  if (format != nullptr) {
    if (def.shape.empty() || def.shape.back() % format->values != 0) {
      fail("the shape {} is not whole blocks of {}", text(def.shape), type->name);
    }
    stored.shape.back() = checked_mul(def.shape.back() / format->values, format->bytes);
  }
  if (def.offset > data.size() || std::cmp_greater(stored.bytes(), data.size() - def.offset)) {
    fail("its data lie past the end of the file, which may be cut off");
  }
  return {def.shape, Constant::stored(stored, file, data.data() + def.offset), format};
}

void add_part(NamedTensors& all, const std::shared_ptr<const File>& file, const Header& header) {
  all.files.push_back(file);
  size_t total = 0;
  for (const TensorDef& def : header.tensors) {
    try {
      const StoredTensor tensor = locate(file, header.data, def);
      total += tensor.data.type().bytes();
      // Tensors that overlap would let a small file ask for any amount of memory.
      if (total > header.data.size()) fail("its data overlap those of others");
      if (!all.tensors.emplace(def.name, tensor).second) fail("it appears twice");
    } catch (const Error& error) {
      fail(error.kind(), "tensor '{}': {}", def.name, error.what());
    }
  }
}

std::string part_suffix(int64_t index, int64_t parts) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, parts);
}

void add_later_parts(NamedTensors& all, const std::filesystem::path& first, int64_t parts,
                     bool copy_files) {
  std::string stem = first.filename();
  const std::string suffix = part_suffix(0, parts);
  if (!stem.ends_with(suffix)) {
    fail(Error::Kind::file, "the model has {} parts, so this file's name must end in '{}'", parts,
         suffix);
  }
  stem.resize(stem.size() - suffix.size());
  for (int64_t index = 1; index < parts; ++index) {
    const std::string name = stem + part_suffix(index, parts);
    const auto file =
        File::open(file_under(first.parent_path(), first, name, "the part"), copy_files);
    credit_file(file->bytes().size());
    try {
      const Header header = parse(file);
      if (header.metadata.integer("split.no") != index ||
          header.metadata.integer("split.count") != parts) {
        fail("it is not part {} of {}", index + 1, parts);
      }
      add_part(all, file, header);
    } catch (const Error& error) {
      fail(error.kind(), "'{}': {}", name, error.what());
    }
  }
}

}  // namespace

uint32_t type_number(const StoredTensor& tensor) {
  const DType dtype = tensor.data.type().dtype;
  for (const TensorType& type : kTensorTypes) {
    if (type.dtype == dtype && find_block_format(type.name) == tensor.format) return type.number;
  }
  refuse("GGUF has no type for {}", name_of(dtype));
}

void expect_first_part(const Metadata& metadata) {
  if (metadata.integer("split.no").value_or(0) == 0) return;
  fail(Error::Kind::file, "this is a later part of a model; open the one that ends in '{}'",
       part_suffix(0, metadata.integer("split.count").value_or(0)));
}

NamedTensors read_tensors(const std::shared_ptr<const File>& file, const Header& header,
                          const std::optional<std::string>& path, bool copy_files) {
  NamedTensors all;
  add_part(all, file, header);
  const int64_t parts = header.metadata.integer("split.count").value_or(1);
  if (parts <= 1) return all;
  if (!path)
    fail(Error::Kind::file, "the model has {} parts, so it must be opened by its path", parts);
  add_later_parts(all, *path, parts, copy_files);
  const auto expected = header.metadata.integer("split.tensors.count");
  if (expected && *expected != std::ssize(all.tensors)) {
    fail("the parts hold {} tensors, but should hold {}", all.tensors.size(), *expected);
  }
  return all;
}

}  // namespace rabbet::gguf
