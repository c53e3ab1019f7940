// The small rules that every batch rests on, each against a loop that is plainly right.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <ranges>

#include "common/images.hpp"
#include "layouts/packing.hpp"
#include "pieces/token_index.hpp"

namespace snugbatch::detail {
namespace {

using Words = std::vector<u32>;

TEST(Permutation, IsABijectionThatRunsBothWaysAndInVectors) {
  for (const u32 size : {1U, 2U, 3U, 16U, 17U, 63U, 64U, 65U, 1000U, 65'537U}) {
    const Permutation permutation(size, draw(7, size));
    Words images;
    for (u32 i = 0; i < size; ++i) {
      images.push_back(permutation(i));
      ASSERT_EQ(permutation.inverse(images.back()), i) << size;
    }
    Words in_vectors;
    for_each_image(permutation, 0, size, [&](u32 image) { in_vectors.push_back(image); });
    EXPECT_EQ(in_vectors, images) << size;
    std::ranges::sort(images);
    for (u32 i = 0; i < size; ++i) ASSERT_EQ(images[i], i) << size;
  }
}

TEST(LastStartingBy, SkipsEmptyRangesAndSurvivesWrapping) {
  const Words starts = {kNone - 2, kNone, kNone, 1, 4};  // From the first: 0 2 2 4 7.
  Words found;
  for (u32 value = 0; value < 9; ++value)
    found.push_back(last_starting_by(starts.data(), 5, value, starts[0]));
  EXPECT_EQ(found, Words({0, 0, 2, 2, 3, 3, 3, 4, 4}));
}

// Every piece of the second of two examples, under every limit.
TEST(Span, ReadsWhatTruncationKeeps) {
  const std::vector<i64> offsets = {0, 3, 12};
  for (u32 code = 0; code < 9 * 10 * 10 * 10; ++code) {
    const Piece piece{1, code % 9, code / 9 % 10};
    const auto limit = static_cast<i32>(code / 90 % 10) + 1;
    const i32 head = std::min(static_cast<i32>(code / 900), limit);
    std::vector<i64> kept(std::min(piece.length, 9 - piece.skip));
    std::iota(kept.begin(), kept.end(), 3 + piece.skip);
    if (std::ssize(kept) > limit) kept.erase(kept.begin() + head, kept.end() - (limit - head));

    const Span span = Sequence{TokenRanges::whole(offsets.data()), 12, limit, head}.span(piece);
    ASSERT_EQ(span.length, std::ssize(kept)) << code;
    for (i32 i = 0; i < span.length; ++i)
      ASSERT_EQ(span.source(i), kept[static_cast<std::size_t>(i)]) << code;
    for (i64 count = -1; count < 11; ++count)
      ASSERT_EQ(span.kept_of_first(count), std::ranges::lower_bound(kept, span.begin + count) - kept.begin())
          << code;
  }
}

TEST(TokenIndex, CountsTheOrdinaryTokensOfASpan) {
  std::mt19937 random(2);
  std::vector<u8> ids(128);
  for (u8& id : ids) id = static_cast<u8>(random() % 40);
  const u32 special = 0b1011;
  Words bits(5);
  Words counts(5);
  for (i64 word = 0; word < 5; ++word)
    IndexTokens{{ids.data(), DType::uint8}, 128, {&special, 1}, bits.data(), counts.data()}(word);
  std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), 0U);
  const TokenIndex index{bits.data(), counts.data()};
  for (const Span span :
       {Span{0, 128, 128, 0}, Span{30, 40, 0, 58}, Span{5, 70, 33, 20}, Span{64, 10, 10, 54}}) {
    u32 ordinary = 0;
    for (i32 i = 0; i < span.length; ++i) {
      const u8 id = ids[static_cast<std::size_t>(span.source(i))];
      ordinary += id == 0 || id == 1 || id == 3 ? 0 : 1;
      ASSERT_EQ(index.in_first(span, i + 1), ordinary) << span.begin << " " << i;
    }
  }
}

TEST(Packing, UsesAsManyRowsAsBestFitDecreasing) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    const auto capacity = static_cast<u32>(1 + (random() % 40));
    Histogram histogram;
    for (u32 size = 1, start = 0; size <= capacity; ++size) {
      const auto count = static_cast<u32>(random() % 6);
      if (count > 0) histogram.push_back({size, std::exchange(start, start + count), count});
    }
    Words room;
    for (const SizeClass& sizes : std::views::reverse(histogram)) {
      for (u32 i = 0; i < sizes.count; ++i) {
        std::ranges::sort(room);
        const auto best = std::ranges::lower_bound(room, sizes.size);
        (best != room.end() ? *best : room.emplace_back(capacity)) -= sizes.size;
      }
    }
    EXPECT_EQ(pack(histogram, capacity, kNone).rows, room.size()) << trial;
  }
}

}  // namespace
}  // namespace snugbatch::detail
