#include "formats/onnx/fetch.h"

#include <algorithm>

#include "formats/onnx/fields.h"

namespace rabbet::onnx {
namespace {

// These are fetched whole.
constexpr size_t kSmallMessage = size_t{4} << 10;
constexpr int kDeepest = 32;
constexpr size_t kLongestHeader = 20;  // A tag, and a number or a length.

enum class Kind : uint8_t { other, model, function, graph, node, attribute, tensor, elements };

// The fields that lead to a tensor's elements.
struct Link {
  Kind message;
  uint32_t field;
  Kind holds;
};
constexpr Link kLinks[] = {
    {Kind::model, model::kGraph, Kind::graph},
    {Kind::model, model::kFunctions, Kind::function},
    {Kind::function, function::kNodes, Kind::node},
    {Kind::graph, graph::kNodes, Kind::node},
    {Kind::graph, graph::kInitializers, Kind::tensor},
    {Kind::node, node::kAttributes, Kind::attribute},
    {Kind::attribute, attribute::kGraph, Kind::graph},
    {Kind::attribute, attribute::kTensor, Kind::tensor},
    {Kind::tensor, tensor::kRaw, Kind::elements},
    {Kind::tensor, tensor::kFloats, Kind::elements},
    {Kind::tensor, tensor::kDoubles, Kind::elements},
    {Kind::tensor, tensor::kInt32s, Kind::elements},
    {Kind::tensor, tensor::kInt64s, Kind::elements},
    {Kind::tensor, tensor::kUint64s, Kind::elements},
};

Kind kind_of(Kind message, uint32_t field) {
  const auto* link = std::ranges::find_if(
      kLinks, [&](const Link& each) { return each.message == message && each.field == field; });
  return link == std::end(kLinks) ? Kind::other : link->holds;
}

void fetch_message(const File& file, Bytes bytes, Kind kind, int depth) try {
  const auto fetch = [&](Bytes range) { file.fetch(std::as_bytes(std::span(range))); };
  if (kind == Kind::elements) return;
  if (kind == Kind::other || bytes.size() <= kSmallMessage || depth > kDeepest) return fetch(bytes);
  for (Message message(bytes); message.length() > 0;) {
    fetch(bytes.substr(bytes.size() - message.length(), kLongestHeader));
    message.next();
    if (message.wire_type() != protozero::pbf_wire_type::length_delimited) {
      message.skip();
      continue;
    }
    const Kind inner = kind_of(kind, message.tag());
    fetch_message(file, message.bytes(), inner, depth + 1);
  }
} catch (const protozero::exception&) {
  return;  // If the parser needs this message, it meets the same damage and names it.
}

}  // namespace

Bytes fetch_structure(const File& file) {
  const Bytes model(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  fetch_message(file, model, Kind::model, 0);
  return model;
}

}  // namespace rabbet::onnx
