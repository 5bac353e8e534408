// The bodies of stb's image reader and writer.
#include <cstdlib>

static void* grow(void* buffer, size_t bytes);

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_MALLOC std::malloc
#define STBI_REALLOC grow
#define STBI_FREE std::free
#define STBI_FAILURE_USERMSG
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_ONLY_BMP
#define STBI_ONLY_PNG
#include "io/stb/stb.h"

static void* grow(void* buffer, size_t bytes) {
  auto& [most_bytes, refused] = rabbet::cli::stb_growth;
  refused |= static_cast<double>(bytes) > most_bytes;
  return refused ? nullptr : std::realloc(buffer, bytes);
}
