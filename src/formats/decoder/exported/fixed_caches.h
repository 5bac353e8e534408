// GroupQueryAttention knows no slots, so its graph is given a copy of each sequence's caches. As it
// is lowered, this moves each CacheStep from those copies to the caches, and they are never made.
#pragma once

#include <map>

#include "formats/decoder/language_source.h"

namespace rabbet::decoder {

class FixedCaches {
 public:
  explicit FixedCaches(const Feed& feed) : feed_(feed) {}

  // What the graph is given for a cache.
  Value past(size_t cache);
  // An onnx::Amender.
  Value amend(std::string_view type, Value result);
  // A cache with the new rows of `given`, which the graph gives for it.
  Value present(size_t cache, Value given) const;

 private:
  Value moved_to_caches(Value result);

  Feed feed_;
  std::map<ValueId, Value> caches_;  // By their copies.
};

}  // namespace rabbet::decoder
