// The walk over a body's nodes.
#pragma once

#include "formats/onnx/call.h"
#include "ops/liveness.h"

namespace rabbet::onnx {

// One body being lowered. While it lives, it tells the builder which values are still to be read.
struct Frame {
  Frame(Builder& builder, const Body& body, const Watcher& watch);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  // An absent input takes its default, if it has one.
  std::vector<Item> run(std::span<const Item> inputs, std::span<const Item> captures = {});
  // The same, where all outputs must be tensors.
  Values run_to_tensors(std::span<const Item> inputs, std::span<const Item> captures = {});

  Builder& builder;
  const Body& body;
  const Watcher& watch;
  std::vector<Item> items;                 // One a slot.
  std::vector<Item> kept, kept_sequences;  // For the current node.

 private:
  void collect_live(const Dims& slots, Values& values) const;
  void write(Slot slot, Item item);
  void lower(const SourceNode& node);

  Names outer_names_;
  Liveness liveness_;
};

}  // namespace rabbet::onnx
