// .npy and .npz: what is read must come back the same after it is written.
#include <algorithm>
#include <cstring>

#include "io/npy.h"

using namespace rabbet;

namespace {

void read_and_write(std::string_view content, DType declared) {
  const Tensor tensor = cli::decode_npy(content, declared);
  const Tensor again = cli::decode_npy(cli::encode_npy(tensor), tensor.dtype());
  if (again.shape() != tensor.shape() || again.dtype() != tensor.dtype()) std::abort();
  if (tensor.holds_numbers()
          ? std::memcmp(again.data(), tensor.data(), tensor.bytes()) != 0
          : !std::ranges::equal(again.as<std::string>(), tensor.as<std::string>())) {
    std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string_view content(data, size);
  try {
    if (!content.starts_with(cli::kZipMagic)) {
      read_and_write(content, static_cast<DType>(size % (static_cast<size_t>(DType::string) + 1)));
      return 0;
    }
    for (const auto& [name, npy] : cli::decode_npz(content, 1 << 20))
      read_and_write(npy, DType::f32);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a clear error is a good end.
  }
  return 0;
}
