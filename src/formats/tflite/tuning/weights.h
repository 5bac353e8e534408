// Finds a model's weights by how they are read, and writes new ones.
#pragma once

#include "formats/tflite/tuning/patch.h"
#include "formats/tuning.h"

namespace rabbet::tflite {

// A flag for each subgraph: whether a run that enters by `entry` may come to it.
std::vector<uint8_t> reached_from(const ModelDef& model, size_t entry);

struct FoundWeights {
  std::vector<NamedWeight> weights;
  std::vector<Position> positions;  // One for each.
};
FoundWeights find_weights(const ModelDef& model, std::span<const uint8_t> reached);

// `elements` has an entry for each of `weights`, which may be empty.
void put_weights(Patch& patch, std::span<const uint8_t> reached, std::span<const Position> weights,
                 std::span<const Constant> elements);

}  // namespace rabbet::tflite
