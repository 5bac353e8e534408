#include "formats/package/manifest.h"

#include <charconv>
#include <filesystem>

#include "base/error.h"
#include "formats/document.h"

namespace rabbet::package {
namespace {

Port read_port(const Document& value, size_t models) {
  const std::string& written = value.string();
  Port port{};
  const char *at = written.data(), *last = at + written.size();
  for (size_t* number : {&port.model, &port.subgraph, &port.position}) {
    at = std::from_chars(at, last, *number).ptr;
    if (at != last) ++at;
  }
  if (text(port) != written) fail("expected \"model:subgraph:position\", found \"{}\"", written);
  if (port.model >= models)
    fail("\"{}\" names model {}, but there are {}", written, port.model, models);
  return port;
}

std::string read_path(const Document& value) {
  const std::string& written = value.string();
  const std::filesystem::path path = std::filesystem::path(written).lexically_normal();
  if (path.empty() || path.is_absolute() || *path.begin() == "..") {
    fail("the model '{}' does not lie inside the package", written);
  }
  return path.string();
}

Manifest read(const Document& root) {
  if (const Document* version = root.find("major-version"); version && version->text != "1") {
    refuse("only major-version 1 is supported");
  }
  Manifest manifest;
  for (const Document& path : root.list("models")) manifest.models.push_back(read_path(path));
  const size_t models = manifest.models.size();
  if (models == 0) fail("'models' names no model");
  for (const Document& port : root.list("pkg-inputs"))
    manifest.inputs.push_back(read_port(port, models));
  for (const Document& port : root.list("pkg-outputs"))
    manifest.outputs.push_back(read_port(port, models));
  for (const Document& connection : root.list("model-connect")) {
    const Document* from = connection.find("from");
    if (from == nullptr) fail("a connection has no 'from'");
    for (const Document& to : connection.list("to")) {
      manifest.connections.emplace_back(read_port(*from, models), read_port(to, models));
    }
  }
  return manifest;
}

}  // namespace

std::string text(const Port& port) {
  return fmt::format("{}:{}:{}", port.model, port.subgraph, port.position);
}

Manifest read_manifest(const File& file) {
  try {
    constexpr size_t kMostBytes = 1 << 20;  // Parsed, it can take eighty times as much.
    if (file.bytes().size() > kMostBytes)
      fail("expected at most {} bytes, found {}", kMostBytes, file.bytes().size());
    return read(parse_json(file.fetch(file.bytes())));
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", kManifestPath, error.what());
  }
}

}  // namespace rabbet::package
