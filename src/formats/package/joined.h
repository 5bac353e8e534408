#pragma once

#include "formats/package/manifest.h"
#include "formats/source.h"

namespace rabbet::package {

using ModelOpener = std::function<std::shared_ptr<const Source>(size_t model, size_t subgraph)>;

// The package's models as one, so that they are lowered into one graph and share an arena.
std::shared_ptr<const Source> join(Manifest manifest, const ModelOpener& open);

}  // namespace rabbet::package
