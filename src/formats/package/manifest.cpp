#include "formats/package/manifest.h"

#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace rabbet::package {
namespace {

using nlohmann::json;

// An absent list is empty.
const json::array_t& list(const json& object, const char* key) {
  static const json::array_t none;
  if (!object.contains(key)) return none;
  if (!object[key].is_array()) fail("'{}' must be a list, not a {}", key, object[key].type_name());
  return object[key].get_ref<const json::array_t&>();
}

End read_end(const json& value, size_t models) {
  const auto& written = value.get_ref<const std::string&>();
  End end{};
  const char *at = written.data(), *last = at + written.size();
  for (size_t* number : {&end.model, &end.subgraph, &end.position}) {
    at = std::from_chars(at, last, *number).ptr;
    if (at != last) ++at;
  }
  if (text(end) != written) fail("expected \"model:subgraph:position\", found \"{}\"", written);
  if (end.model >= models)
    fail("\"{}\" names model {}, but there are {}", written, end.model, models);
  return end;
}

std::string read_path(const json& value) {
  const auto& written = value.get_ref<const std::string&>();
  const std::filesystem::path path = std::filesystem::path(written).lexically_normal();
  if (path.empty() || path.is_absolute() || *path.begin() == "..") {
    fail("the model '{}' does not lie inside the package", written);
  }
  return path.string();
}

Manifest read(const json& root) {
  if (root.contains("major-version") && root["major-version"] != "1" &&
      root["major-version"] != 1) {
    refuse("only major-version 1 is supported");
  }
  Manifest manifest;
  for (const json& path : list(root, "models")) manifest.models.push_back(read_path(path));
  const size_t models = manifest.models.size();
  if (models == 0) fail("'models' names no model");
  for (const json& end : list(root, "pkg-inputs")) manifest.inputs.push_back(read_end(end, models));
  for (const json& end : list(root, "pkg-outputs"))
    manifest.outputs.push_back(read_end(end, models));
  for (const json& connection : list(root, "model-connect")) {
    for (const json& to : list(connection, "to")) {
      manifest.connections.emplace_back(read_end(connection.at("from"), models),
                                        read_end(to, models));
    }
  }
  return manifest;
}

}  // namespace

std::string text(const End& end) {
  return fmt::format("{}:{}:{}", end.model, end.subgraph, end.position);
}

Manifest read_manifest(const File& file) {
  const auto* first = reinterpret_cast<const char*>(file.bytes().data());
  try {
    constexpr size_t kMostBytes = 1 << 20;  // Parsed, it can take eighty times as much.
    if (file.bytes().size() > kMostBytes)
      fail("expected at most {} bytes, found {}", kMostBytes, file.bytes().size());
    return read(json::parse(first, first + file.bytes().size()));
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    fail("{}: {}", kManifestPath, message.substr(message.find(' ') + 1));
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", kManifestPath, error.what());
  }
}

}  // namespace rabbet::package
