#include "formats/tflite/options.h"

#include "base/error.h"

namespace rabbet::tflite {

bool NodeOptions::operator[](Option<bool> option) const {
  return fields(option.tag).flag(option.slot, option.fallback);
}

Dims NodeOptions::operator[](Option<ListOf<int32_t>> option) const {
  return fields(option.tag).array<int32_t>(option.slot);
}

Dims NodeOptions::operator[](Option<ListOf<int64_t>> option) const {
  return fields(option.tag).array<int64_t>(option.slot);
}

std::vector<double> NodeOptions::operator[](Option<ListOf<float>> option) const {
  return fields(option.tag).array<float, double>(option.slot);
}

std::string_view NodeOptions::operator[](Option<ListOf<char>> option) const {
  return fields(option.tag).text(option.slot);
}

const FlatTable& NodeOptions::fields(OptionsTag tag) const {
  if (tag != tag_) fail("it has no options of kind {}", tag.number);
  return fields_;
}

}  // namespace rabbet::tflite
