#include "formats/onnx/fetch.h"

#include <algorithm>

#include "formats/onnx/fields.h"

namespace rabbet::onnx {
namespace {

// These are fetched whole: a message within a page has little to leave out, and each level of
// nesting takes stack.
constexpr size_t kSmallMessage = size_t{4} << 10;
constexpr int kDeepest = 32;
constexpr size_t kLongestHeader = 20;  // A tag, and a number or a length.

enum class Content : uint8_t { other, model, function, graph, node, attribute, tensor, elements };

// The fields that lead to a tensor's elements.
struct ContentLink {
  Content message;
  uint32_t field;
  Content holds;
};
constexpr ContentLink kLinks[] = {
    {Content::model, model::kGraph, Content::graph},
    {Content::model, model::kFunctions, Content::function},
    {Content::function, function::kNodes, Content::node},
    {Content::graph, graph::kNodes, Content::node},
    {Content::graph, graph::kInitializers, Content::tensor},
    {Content::node, node::kAttributes, Content::attribute},
    {Content::attribute, attribute::kGraph, Content::graph},
    {Content::attribute, attribute::kTensor, Content::tensor},
    {Content::tensor, tensor::kRaw, Content::elements},
    {Content::tensor, tensor::kFloats, Content::elements},
    {Content::tensor, tensor::kDoubles, Content::elements},
    {Content::tensor, tensor::kInt32s, Content::elements},
    {Content::tensor, tensor::kInt64s, Content::elements},
    {Content::tensor, tensor::kUint64s, Content::elements},
};

Content content_of(Content message, uint32_t field) {
  const auto* link = std::ranges::find_if(kLinks, [&](const ContentLink& each) {
    return each.message == message && each.field == field;
  });
  return link == std::end(kLinks) ? Content::other : link->holds;
}

void fetch_message(const File& file, Bytes bytes, Content kind, int depth) try {
  const auto fetch = [&](Bytes range) { file.fetch(std::as_bytes(std::span(range))); };
  if (kind == Content::elements) return;
  if (kind == Content::other || bytes.size() <= kSmallMessage || depth > kDeepest)
    return fetch(bytes);
  for (Message message(bytes); message.length() > 0;) {
    fetch(bytes.substr(bytes.size() - message.length(), kLongestHeader));
    message.next();
    // A list of numbers or strings, which may be millions of fields.
    if (kind == Content::attribute && message.tag() >= attribute::kReals &&
        message.tag() <= attribute::kStrings)
      return fetch(bytes);
    if (message.wire_type() != protozero::pbf_wire_type::length_delimited) {
      message.skip();
      continue;
    }
    const Content inner = content_of(kind, message.tag());
    fetch_message(file, message.bytes(), inner, depth + 1);
  }
} catch (const protozero::exception&) {
  return;  // If the parser needs this message, it meets the same damage and names it.
}

}  // namespace

Bytes fetch_structure(const File& file) {
  const Bytes model(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  fetch_message(file, model, Content::model, 0);
  return model;
}

}  // namespace rabbet::onnx
