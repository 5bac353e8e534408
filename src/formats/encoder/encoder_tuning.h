// An encoder as the trainer sees it.
#pragma once

#include "formats/decoder/model_folder.h"
#include "formats/encoder/network.h"
#include "formats/tuning.h"

namespace rabbet::encoder {

struct Encoder {
  Network network;
  NamedTensors stored;  // With those that the network does not read.
  decoder::ModelFolder folder;
  bool has_new_classes = false;
};

std::shared_ptr<const Source> source_of(Encoder encoder);
// It writes adapters by adding them to their matrices.
std::unique_ptr<Tuning> tuning_of(const Encoder& encoder);

}  // namespace rabbet::encoder
