#pragma once

#include <compare>

#include "base/file.h"

namespace rabbet::package {

constexpr std::string_view kManifestPath = "metadata/MANIFEST";

// An input or an output of one of the models.
struct Port {
  size_t model, subgraph, position;
  auto operator<=>(const Port&) const = default;
};
// "model:subgraph:position"
std::string text(const Port& port);

struct Manifest {
  std::vector<std::string> models;  // Paths that stay inside the package.
  // Where these are empty, those of the first model stand for them.
  std::vector<Port> inputs, outputs;
  std::vector<std::pair<Port, Port>> connections;  // From an output to an input.
};

Manifest read_manifest(const File& file);

}  // namespace rabbet::package
