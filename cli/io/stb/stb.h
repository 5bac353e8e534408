// stb's image reader and writer.
#pragma once

#include <stb_image.h>
#include <stb_image_write.h>

namespace rabbet::cli {

// The reader grows its buffers for as long as a PNG file's data goes on, whatever the picture's
// size. This is how far it may.
struct StbGrowth {
  double most_bytes = 0;
  bool refused = false;
};
inline StbGrowth stb_growth;

}  // namespace rabbet::cli
