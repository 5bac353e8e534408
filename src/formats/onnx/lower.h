// The walk over a body's nodes.
#pragma once

#include "formats/onnx/call.h"
#include "formats/onnx/onnx.h"
#include "ops/liveness.h"

namespace rabbet::onnx {

// One body being lowered. While it lives, it tells the builder which values are still to be read.
struct Walk {
  Walk(Builder& builder, const Body& body, const Watcher& watch, Amender amend = {});
  Walk(const Walk&) = delete;
  Walk& operator=(const Walk&) = delete;
  ~Walk();

  // An absent input takes its default, if it has one.
  std::vector<AnyValue> run(std::span<const AnyValue> inputs,
                            std::span<const AnyValue> captures = {});

  // Only those `nodes`, given the values of the names that are `read`; gives those `written`.
  Values run_some(std::span<const int32_t> nodes, std::span<const NameSlot> read,
                  std::span<const Value> values, std::span<const NameSlot> written);

  const AnyValue& read(NameSlot slot);

  Builder& builder;
  const Body& body;
  const Watcher& watch;
  const Amender amend;
  std::vector<AnyValue> items;                 // One a slot.
  std::vector<AnyValue> kept, kept_sequences;  // For the current node.
  std::vector<bool> skipped;                   // The nodes that `run` leaves out; may be empty.

 private:
  void collect_live(const Dims& slots, Values& values) const;
  void write(NameSlot slot, AnyValue item);
  void visit(size_t position);
  void lower(const SourceNode& node);

  Names outer_names_;
  Liveness liveness_;
};

}  // namespace rabbet::onnx
