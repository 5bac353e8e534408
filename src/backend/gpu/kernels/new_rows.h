// The rows that a CacheStep adds to its caches. All this is for the sequence `batch`.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

// Declares the `slot` and the `start` of the rows, and whether they `exist`. If not, both are 0.
void locate_new_rows(Writer& k);
// Fails the run unless they exist.
void refuse_missing_rows(Writer& k);

// q, k or v as it is used: `width` elements at `head`, `token` and `feature`, after any rotation.
// It declares names, so each use needs a block of its own.
std::string read_turned(Writer& k, CacheStep::Operand operand, const std::string& head,
                        const std::string& token, int64_t width);
// The widest such read, of at most `most` elements.
int64_t turned_width(const Writer& k, int64_t most);

// In the keys or the values, at `slot`, `source`, `key` and `feature`.
Point in_cache(const Writer& k, int64_t width);

// A kernel that only writes the rows.
void write_new_rows(Writer& k);

}  // namespace rabbet::gpu
