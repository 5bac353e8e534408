// Changes a TFLite or circle model. Offsets point forward, so a longer vector, a new field or a new
// vtable goes at the end of the file, and nothing else moves.
#include <bit>
#include <stdexcept>

#include "models.h"

namespace rabbet::fuzz {
namespace {

using Place = size_t;  // In the file; 0 for what is absent.

// Slot numbers: of a model, an operator code, a signature, a buffer, a subgraph, a node, a tensor,
// its quantization, its sparsity, and a level of that.
enum : uint8_t { kCodes = 1, kSubgraphs = 2, kBuffers = 4, kSignatures = 7 };
enum : uint8_t { kSmallCode = 0, kWideCode = 3 };
enum : uint8_t { kSignatureSubgraph = 4 };
enum : uint8_t { kData = 0 };
enum : uint8_t { kTensors = 0, kGraphInputs = 1, kGraphOutputs = 2, kNodes = 3 };
enum : uint8_t {
  kCode = 0,
  kInputs = 1,
  kOutputs = 2,
  kTag = 3,
  kOptions = 4,
  kCustom = 5,
  kSecondOptions = 12
};
enum : uint8_t {
  kShape = 0,
  kType = 1,
  kBuffer = 2,
  kQuantization = 4,
  kIsVariable = 5,
  kSparsity = 6
};
enum : uint8_t { kScales = 2, kZeroPoints = 3, kDetails = 5, kAxis = 6 };
enum : uint8_t { kLevels = 2 };
enum : uint8_t { kSegments = 3, kIndices = 5 };

class Mutator {
 public:
  Mutator(std::string& file, Dice& dice) : file_(file), dice_(dice), root_(read<uint32_t>(0)) {}

  void change() {
    const Place graph = any(root_, kSubgraphs);
    switch (dice_.below(16)) {
      case 0:
        return change_model(graph);
      case 1:
      case 2:
      case 3:
      case 4:
      case 5:
      case 6:
      case 7:
        return change_node(any(graph, kNodes));
      default:
        return change_tensor(any(graph, kTensors));
    }
  }

 private:
  void change_model(Place graph) {
    const size_t way = dice_.below(6);
    if (way == 0) file_.replace(4, 4, file_[4] == 'T' ? "CIR0" : "TFL3");
    if (way == 1) change_vector(graph, dice_.below(2) == 0 ? kGraphInputs : kGraphOutputs, 4);
    if (way == 2) set(any(root_, kSignatures), kSignatureSubgraph, dice_.integer(0));
    if (way < 3) return;
    const Place table = any(root_, kCodes);
    const int64_t code = static_cast<int64_t>(dice_.below(220)) - 10;
    set(table, kSmallCode, std::min<int64_t>(code, 127));
    set(table, kWideCode, code);
    set(any(graph, kNodes), kTag, 0);
  }

  void change_node(Place node) {
    const size_t way = dice_.below(10);
    if (way <= 1) return change_vector(node, kInputs, 4);
    if (way == 2) return change_vector(node, kOutputs, 4);
    if (way == 3) return set(node, kCode, dice_.integer(0));
    if (follow(node, kCustom))
      return change_vector(node, kCustom, dice_.one_in(2) ? 1 : 4, dice_.one_in(4));
    change_any(follow(node, follow(node, kOptions) ? kOptions : kSecondOptions));
  }

  void change_tensor(Place tensor) {
    const size_t way = dice_.below(16);
    const Place quantization = follow(tensor, kQuantization);
    const Place buffer = element(root_, kBuffers, scalar<uint32_t>(tensor, kBuffer));
    const size_t before = count(tensor);
    const auto type = scalar<uint8_t>(tensor, kType);
    if (way == 0) return set(tensor, kType, static_cast<int64_t>(dice_.below(30)) - 7);
    if (way == 1)
      return set(tensor, dice_.one_in(2) ? kBuffer : kIsVariable,
                 static_cast<int64_t>(dice_.below(4)));
    if (way == 2 && quantization) return change_vector(quantization, kScales, 4, true);
    if (way == 3 && quantization) return change_vector(quantization, kZeroPoints, 8);
    if (way == 4 && quantization)
      return follow(quantization, kDetails) ? change_any(follow(quantization, kDetails))
                                            : set(quantization, kAxis, dice_.integer(0));
    if (const Place sparsity = follow(tensor, kSparsity); sparsity && way < 10) {
      const Place level = any(sparsity, kLevels);
      return change_any(way < 3   ? sparsity
                        : way < 6 ? level
                                  : follow(level, way < 8 ? kSegments : kIndices));
    }
    std::string data = vector(buffer, kData, 1);
    constexpr uint8_t kFloat32 = 0, kInt64 = 4;
    if (way < 11 && !data.empty()) {
      return dice_.change_element(&file_[follow(buffer, kData) + 4], data.size(),
                                  type == kInt64 ? 8 : 4, type == kFloat32);
    }
    change_vector(tensor, kShape, 4);
    // The elements are cut or repeated to fit.
    const size_t bytes = before == 0 ? 0 : data.size() / before * count(tensor);
    if (data.empty() || bytes > 1 << 14) return;
    while (data.size() < bytes) data += data;
    set_vector(buffer, kData, data.substr(0, bytes), 1);
  }

  // For a table whose schema is not known here. A field that leads to a short vector may be one.
  void change_any(Place table) {
    const int slot = static_cast<int>(
        dice_.below(std::max<size_t>(slots(table), 1) + (dice_.one_in(4) ? 4 : 0)));
    const Place target = follow(table, slot);
    if (target % 4 == 0 && target > field(table, slot) && target + 4 < file_.size() &&
        read<uint32_t>(target) < 64 && !dice_.one_in(3)) {
      return change_vector(table, slot, dice_.one_in(3) ? 8 : 4);
    }
    set(table, slot,
        dice_.one_in(6) ? std::bit_cast<int32_t>(dice_.real())
                        : dice_.integer(scalar<int8_t>(table, slot)));
  }

  void change_vector(Place table, int slot, size_t width, bool is_real = false) {
    const size_t stored = slot == kCustom && width == 4 ? 1 : width;
    std::string bytes = vector(table, slot, stored);
    const size_t at = dice_.below(bytes.size() / width + 1) * width, way = dice_.below(8);
    if (way == 0) bytes.erase(at, width);
    if (way == 1) bytes.insert(at, 1, '\1').insert(at + 1, width - 1, '\0');
    if (way > 1) dice_.change_element(bytes.data(), bytes.size(), width, is_real);
    if (way <= 1) return set_vector(table, slot, bytes, stored);
    if (!bytes.empty()) file_.replace(follow(table, slot) + 4, bytes.size(), bytes);
  }

  size_t count(Place tensor) const {
    const Place shape = follow(tensor, kShape);
    size_t product = 1;
    for (size_t i = 0; shape && i < read<uint32_t>(shape); ++i)
      product *= read<uint32_t>(shape + 4 + 4 * i);
    return product;
  }

  template <class T>
  T read(Place at) const {
    if (at > file_.size() || sizeof(T) > file_.size() - at)
      throw std::out_of_range("the file is damaged");
    T value;
    std::memcpy(&value, &file_[at], sizeof value);
    return value;
  }
  template <class T>
  void write(Place at, T value) {
    file_.replace(at, sizeof value, reinterpret_cast<const char*>(&value), sizeof value);
  }
  Place append(const std::string& bytes) {
    file_.resize((file_.size() + 3) / 4 * 4);
    return file_.append(bytes).size() - bytes.size();
  }

  Place vtable(Place table) const { return table - read<int32_t>(table); }
  size_t slots(Place table) const {
    return table ? std::max(read<uint16_t>(vtable(table)) / 2 - 2, 0) : 0;
  }
  Place field(Place table, size_t slot) const {
    const uint16_t offset = slot < slots(table) ? read<uint16_t>(vtable(table) + 4 + 2 * slot) : 0;
    return offset ? table + offset : 0;
  }
  template <class T>
  T scalar(Place table, int slot) const {
    return field(table, slot) ? read<T>(field(table, slot)) : 0;
  }
  Place follow(Place table, int slot) const {
    return field(table, slot) + scalar<uint32_t>(table, slot);
  }
  size_t length(Place table, int slot) const {
    return follow(table, slot) ? read<uint32_t>(follow(table, slot)) : 0;
  }
  std::string vector(Place table, int slot, size_t width) const {
    return file_.substr(follow(table, slot) + 4, length(table, slot) * width);
  }
  Place element(Place table, int slot, size_t index) const {
    const Place at = follow(table, slot) + 4 + 4 * index;
    return index < length(table, slot) ? at + read<uint32_t>(at) : 0;
  }
  Place any(Place table, int slot) {
    return element(table, slot, dice_.below(std::max<size_t>(length(table, slot), 1)));
  }

  // The field gets eight bytes of its own, so any type can be read from it.
  void set(Place table, size_t slot, int64_t value) {
    if (!table) return;
    std::string entries = file_.substr(vtable(table), 4 + 2 * slots(table));
    entries.resize(std::max(entries.size(), 6 + 2 * slot));
    const Place copy = append(entries), at = append(std::string(8, 0));
    write(copy, static_cast<uint16_t>(entries.size()));
    write(copy + 4 + 2 * slot, static_cast<uint16_t>(at - table));
    write(table, static_cast<int32_t>(table - copy));
    write(at, value);
  }
  void set_vector(Place table, int slot, const std::string& bytes, size_t width) {
    if (!table) return;
    if (!field(table, slot)) set(table, slot, 0);
    const Place at = append(std::string(4, 0) + bytes);
    write(at, static_cast<uint32_t>(bytes.size() / width));
    write(field(table, slot), static_cast<uint32_t>(at - field(table, slot)));
  }

  std::string& file_;
  Dice& dice_;
  Place root_;
};

}  // namespace

void mutate_tflite(std::string& file, Dice& dice) { Mutator(file, dice).change(); }

}  // namespace rabbet::fuzz
