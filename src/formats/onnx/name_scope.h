// Turns names into slots while a body is parsed.
#pragma once

#include "base/allowance.h"
#include "base/error.h"
#include "formats/onnx/model.h"

namespace rabbet::onnx {

using Opsets = std::map<std::string_view, int64_t>;

// What the nodes of a body inherit from the function call, if any, that they stand in.
struct CallerSetting {
  Opsets opsets;
  std::string prefix;
  std::vector<Attribute> arguments;
  int depth = 0;
};

// The names that a body can see.
class NameScope {
 public:
  NameScope(const CallerSetting& setting, NameScope* outer)
      : setting(setting), depth(1 + (outer ? outer->depth : setting.depth)), outer_(outer) {
    check_nesting(depth);
  }

  NameSlot define(std::string_view name) {
    spend_copied(kSlotBytes + setting.prefix.size() + name.size());
    const auto slot = static_cast<NameSlot>(body->names.size());
    if (!slots_.emplace(name, slot).second) fail("tensor '{}' is defined twice", name);
    body->names.push_back(setting.prefix + std::string(name));
    body->constants.emplace_back();
    body->origins.emplace_back();
    return slot;
  }

  bool is_nested() const { return outer_ != nullptr; }

  NameSlot own(std::string_view name) const {
    const auto found = slots_.find(name);
    return found == slots_.end() ? kNoSlot : found->second;
  }

  // A constant of an outer body is copied, so that it stays a constant in a loop's own plan.
  NameSlot find(std::string_view name) {
    if (const NameSlot slot = own(name); slot != kNoSlot || !outer_) return slot;
    const NameSlot outer = outer_->find(name);
    if (outer == kNoSlot) return kNoSlot;
    const NameSlot inner = define(name);
    // Inputs take the first slots, and their constants are only defaults.
    if (outer >= std::ssize(outer_->body->inputs)) {
      body->constants[inner] = outer_->body->constants[outer];
      body->origins[inner] = outer_->body->origins[outer];
    }
    if (!body->constants[inner]) body->captures.push_back({outer, inner});
    return inner;
  }

  void add_output(std::string_view name) {
    if (body->outputs.emplace_back(find(name)) == kNoSlot) fail("nothing gives output '{}'", name);
  }

  const CallerSetting& setting;
  const int depth;
  const std::shared_ptr<Body> body = std::make_shared<Body>();

 private:
  // What a slot counts against the limits besides its name: its entries in the map and the lists.
  static constexpr size_t kSlotBytes = 64;

  NameScope* outer_;
  std::unordered_map<std::string_view, NameSlot> slots_;
};

}  // namespace rabbet::onnx
