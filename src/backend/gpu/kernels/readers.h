// The threads that read a cache's old rows for one token. A group has READERS readers, and a
// cluster SPLIT groups, which take turns at the keys. Each keeps a partial softmax in base 2 (see
// heads.h) for HEADS heads of SIZE features.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

struct Readers {
  int64_t threads, count, dynamic_bytes = 0;
  // With fewer heads than the least, a reader would be no faster.
  int64_t least_heads = 1, most_heads;

  // Starts to load the rows from `begin` to `start`, of `old_keys` and `old_values`.
  void (*fetch)(Writer& k);
  // Reads them, and once in each cluster `new_key` and `new_value`, for `new_queries`, which lie
  // PITCH apart. Leaves a RECORD for each reader and head in `partials`: the sums, peak and total.
  void (*read)(Writer& k);
};

// A few neighbouring threads, on any device.
Readers lanes_as_readers(const Writer& k);

}  // namespace rabbet::gpu
