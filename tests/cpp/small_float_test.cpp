#include "base/small_float.h"

#include <gtest/gtest.h>

#include <cmath>

namespace rabbet {
namespace {

// `smallest` and `largest` are the positive range that the format's specification gives.
template <SmallFloat kFormat>
void expect_nearest_even(double smallest, double largest) {
  EXPECT_EQ(decode_float<kFormat>(1), smallest);
  EXPECT_EQ(decode_float<kFormat>(kFormat.largest_code()), largest);
  for (uint32_t code = 0; code < kFormat.largest_code(); ++code) {
    const double low = decode_float<kFormat>(code), high = decode_float<kFormat>(code + 1);
    const double tie = (low + high) / 2;
    ASSERT_EQ(encode_float<kFormat>(low), code);
    ASSERT_EQ(encode_float<kFormat>(std::nextafter(tie, low)), code);
    ASSERT_EQ(encode_float<kFormat>(tie), code + code % 2);
    ASSERT_EQ(encode_float<kFormat>(std::nextafter(tie, high)), code + 1);
    ASSERT_EQ(decode_float<kFormat>(encode_float<kFormat>(-high)), -high);
  }
}

TEST(SmallFloat, RoundsToNearestEven) {
  expect_nearest_even<kFloat16>(0x1p-24, 65504);
  expect_nearest_even<kBFloat16>(0x1p-133, 0x1.fep127);
  expect_nearest_even<kFloat8E4M3>(0x1p-9, 448);
  expect_nearest_even<kFloat8E4M3Uz>(0x1p-10, 240);
  expect_nearest_even<kFloat8E5M2>(0x1p-16, 57344);
  expect_nearest_even<kFloat8E5M2Uz>(0x1p-17, 57344);
  expect_nearest_even<kFloat4E2M1>(0.5, 6);
}

TEST(SmallFloat, EachFormatHasItsOwnSpecials) {
  EXPECT_EQ(encode_float<kFloat16>(65520), 0x7c00);
  EXPECT_EQ(encode_float<kFloat16>(NAN), 0x7e00);
  EXPECT_EQ(encode_float<kFloat16>(-0.0), 0x8000);
  EXPECT_EQ(encode_float<kFloat8E4M3>(-INFINITY), 0xff);
  EXPECT_TRUE(std::isnan(decode_float<kFloat8E4M3>(0xff)));
  EXPECT_EQ(encode_float<kFloat8E4M3Uz>(-0.0), 0);
  EXPECT_EQ(encode_float<kFloat8E4M3Uz>(1000), 0x80);
  EXPECT_TRUE(std::isnan(decode_float<kFloat8E4M3Uz>(0x80)));
  EXPECT_EQ(decode_float<kFloat4E2M1>(encode_float<kFloat4E2M1>(-INFINITY)), -6);
}

TEST(SmallFloat, PowersOfTwoRoundATieUpward) {
  for (int code = 0; code < 255; ++code) {
    const double power = std::ldexp(1, code - 127);
    ASSERT_EQ(decode_float<kFloat8E8M0>(code), power);
    ASSERT_EQ(encode_float<kFloat8E8M0>(std::nextafter(1.5 * power, 0)), code);
    ASSERT_EQ(encode_float<kFloat8E8M0>(1.5 * power), code + 1);
  }
  for (const double unfit : {0.0, -1.0, 0x1.8p1023}) {
    EXPECT_TRUE(std::isnan(decode_float<kFloat8E8M0>(encode_float<kFloat8E8M0>(unfit))));
  }
}

void expect_same_float(double found, double expected) {
  EXPECT_TRUE(found == expected || (std::isnan(found) && std::isnan(expected)))
      << found << " against " << expected;
}

#ifdef __aarch64__
using CompilersHalf = __fp16;
#elif defined(__FLT16_MAX__)
using CompilersHalf = _Float16;
#endif

TEST(SmallFloat, DecodesAsTheCompilerDoes) {
  for (uint32_t code = 0; code <= 0xffff; ++code) {
    expect_same_float(decode_float<kBFloat16>(code), std::bit_cast<float>(code << 16));
#ifdef __FLT16_MAX__
    expect_same_float(decode_float<kFloat16>(code),
                      std::bit_cast<CompilersHalf>(static_cast<uint16_t>(code)));
#endif
  }
}

}  // namespace
}  // namespace rabbet
