#include "formats/gguf/parse.h"
#include "models.h"

namespace rabbet::fuzz {
namespace {

void change_text(std::string& file, size_t offset, size_t count, Dice& dice) {
  uint64_t size = 0;
  for (size_t strings = dice.below(count) + 1; strings > 0; --strings) {
    offset += size;
    std::memcpy(&size, &file[offset], sizeof size);
    offset += sizeof size;
  }
  std::string text = file.substr(offset, size);
  mutate_bytes(text);
  file.replace(offset, size, text);
  size = text.size();
  std::memcpy(&file[offset - sizeof size], &size, sizeof size);
}

// After its name come its rank, its extents, its type and its offset.
void change_tensor(std::string& file, const gguf::TensorDef& tensor, Dice& dice) {
  const size_t rank = file.find(tensor.name) + tensor.name.size();
  const size_t extents = rank + sizeof(uint32_t),
               extents_size = tensor.shape.size() * sizeof(int64_t);
  const size_t type = extents + extents_size, offset = type + sizeof(uint32_t);
  constexpr size_t kTypes = 42;
  switch (dice.below(3)) {
    case 0:
      return dice.change_element(&file[extents], extents_size, sizeof(int64_t), false);
    case 1:
      file[type] = static_cast<char>(dice.below(kTypes));
      return;
    default:
      return dice.change_element(&file[offset], sizeof(uint64_t), sizeof(uint64_t), false);
  }
}

}  // namespace

void mutate_gguf(std::string& file, Dice& dice) {
  const auto copy = File::copy_of(std::as_bytes(std::span(file)));
  const gguf::Header header = gguf::parse(copy);
  if (!header.tensors.empty() && dice.one_in(4)) {
    return change_tensor(file, dice.among(header.tensors), dice);
  }
  const auto& entries = header.metadata.entries();
  if (entries.empty()) return;
  const auto& [key, entry] = *std::next(entries.begin(), dice.below(entries.size()));
  const size_t offset = entry.bytes.data() - copy->bytes().data();
  if (entry.count == 0 || key.empty()) return;
  if (dice.one_in(8)) {
    file[file.find(key)] = '_';  // As if it were absent.
  } else if (entry.type == gguf::ValueType::string) {
    change_text(file, offset, entry.count, dice);
  } else if (entry.type != gguf::ValueType::array) {
    dice.change_element(&file[offset], entry.bytes.size(), entry.bytes.size() / entry.count,
                        entry.type == gguf::ValueType::f32);
  }
}

}  // namespace rabbet::fuzz
