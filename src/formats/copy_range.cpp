#include "formats/copy_range.h"

#include <algorithm>

namespace rabbet {

void copy_range(const File& from, File::Range range, NewFile& to) {
  constexpr size_t kCopiedAtOnce = size_t{1} << 20;
  for (size_t done = 0; done < range.size(); done += kCopiedAtOnce) {
    const File::Range piece = range.subspan(done, std::min(kCopiedAtOnce, range.size() - done));
    to.write({from.read(piece).get(), piece.size()});
  }
}

}  // namespace rabbet
