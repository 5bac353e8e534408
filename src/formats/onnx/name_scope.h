// Turns names into slots while a body is parsed.
#pragma once

#include "base/allowance.h"
#include "base/error.h"
#include "formats/onnx/model.h"

namespace rabbet::onnx {

using Opsets = std::map<std::string_view, int64_t>;

// What the nodes of a body inherit from the function call, if any, that they stand in.
struct Setting {
  Opsets opsets;
  std::string prefix;
  std::vector<Attribute> arguments;
  int depth = 0;
};

// The names that a body can see.
class Scope {
 public:
  Scope(const Setting& setting, Scope* outer)
      : setting(setting), depth(1 + (outer ? outer->depth : setting.depth)), outer_(outer) {
    check_nesting(depth);
  }

  Slot define(std::string_view name) {
    spend_copied(kSlotBytes + setting.prefix.size() + name.size());
    const auto slot = static_cast<Slot>(body->names.size());
    if (!slots_.emplace(name, slot).second) fail("tensor '{}' is defined twice", name);
    body->names.push_back(setting.prefix + std::string(name));
    body->constants.emplace_back();
    return slot;
  }

  bool is_nested() const { return outer_ != nullptr; }

  Slot own(std::string_view name) const {
    const auto found = slots_.find(name);
    return found == slots_.end() ? kNoSlot : found->second;
  }

  // A constant of an outer body is copied, so that it stays a constant in a loop's own plan.
  Slot find(std::string_view name) {
    if (const Slot slot = own(name); slot != kNoSlot || !outer_) return slot;
    const Slot outer = outer_->find(name);
    if (outer == kNoSlot) return kNoSlot;
    const Slot inner = define(name);
    // Inputs take the first slots, and their constants are only defaults.
    if (outer >= std::ssize(outer_->body->inputs)) {
      body->constants[inner] = outer_->body->constants[outer];
    }
    if (!body->constants[inner]) body->captures.push_back({outer, inner});
    return inner;
  }

  void add_output(std::string_view name) {
    if (body->outputs.emplace_back(find(name)) == kNoSlot) fail("nothing gives output '{}'", name);
  }

  const Setting& setting;
  const int depth;
  const std::shared_ptr<Body> body = std::make_shared<Body>();

 private:
  static constexpr size_t kSlotBytes = 64;

  Scope* outer_;
  std::unordered_map<std::string_view, Slot> slots_;
};

}  // namespace rabbet::onnx
