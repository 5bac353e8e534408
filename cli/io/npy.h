// NumPy's files: one array in .npy, several by name in .npz.
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet::cli {

using NpzEntries = std::vector<std::pair<std::string, std::string>>;  // Names and .npy contents.

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr std::string_view kZipMagic = "PK";

// NumPy saves the types of ml_dtypes as plain bytes. Those are read as `declared`.
Tensor decode_npy(std::string_view content, DType declared);
std::string encode_npy(const Tensor& tensor);

// An array is one entry. A sequence is "name/0" and so on, and a map "name/keys" and "name/values".
void add_entries(NpzEntries& archive, const std::string& name, const Tensor& tensor);
NpzEntries decode_npz(std::string_view content, int64_t unpacked_limit);
std::string encode_npz(const NpzEntries& archive);

}  // namespace rabbet::cli
