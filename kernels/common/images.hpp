#pragma once

#include <array>

#include "common/random.hpp"

namespace snugbatch::detail {

// Calls `visit(permutation(i))` for `count` indices from `first`, in order. The rounds run on whole vectors.
template <class Visit>
void for_each_image(const Permutation permutation, u32 first, u32 count, const Visit& visit) {
  constexpr u32 kLanes = 8;
  constexpr u32 kAtOnce = 64;
  if (count == 1) return visit(permutation(first));
  std::array<u32, kAtOnce> images;  // NOLINT(cppcoreguidelines-pro-type-member-init): set below.
  for (u32 done = 0; done < count; done += kAtOnce) {
    const u32 wanted = lesser(count - done, kAtOnce);
    const u32 lanes = round_up(wanted, kLanes);
    for (u32 i = 0; i < lanes; ++i) images[i] = first + done + i;
    for (u32 round = 0; round < permutation.rounds(); round += Permutation::kRoundsAtOnce) {
      for (u32 i = 0; i < lanes; ++i) images[i] = permutation.mix(images[i], round);
    }
    for (u32 i = 0; i < wanted; ++i) visit(permutation.finish(images[i]));
  }
}

}  // namespace snugbatch::detail
