// One epoch's order of pieces, for the padded and flat layouts.
#pragma once

#include "plan/setup.hpp"

namespace snugbatch::detail {

struct MakeSortKey {
  KeyRule rule;
  u64 key;
  u32* keys;
  u32* order;
  SNUG_HD void operator()(i64 i) const {
    const auto piece = static_cast<u32>(i);
    keys[i] = rule.key(piece, draw(key, piece));
    order[i] = piece;
  }
};

// The window comes first. Neighbouring windows run in opposite directions, so that a batch that spans two
// does not mix the longest of one with the shortest of the next.
struct MakeWindowKey {
  KeyRule rule;
  u64 key;
  u32 window_size;
  u32 keys_per_window;
  const u32* order;
  u32* keys;
  SNUG_HD void operator()(i64 i) const {
    const u32 window = static_cast<u32>(i) / window_size;
    const u32 within = rule.key(order[i], draw(key, order[i]));
    keys[i] = (window * keys_per_window) + scale(window % 2 == 0 ? within : ~within, keys_per_window);
  }
};

struct DropAtRandom {
  Permutation permutation;
  u32* keys;
  SNUG_HD void operator()(i64 i) const { keys[permutation(static_cast<u32>(i))] = kDroppedKey; }
};

inline bool order_is_fixed(const PlanSetup& setup) {
  return setup.input_order && setup.rows == setup.pieces.count;
}

// `drop_last` takes the pieces that this permutation lists first.
inline Permutation drop_order(const Bucket& bucket, u64 key) {
  return {bucket.count, draw(key_for(Use::drop, key), bucket.first_piece)};
}

template <class Exec>
void drop_and_sort(Exec& exec, const PlanSetup& setup, u64 key, Array<u32>& keys, Array<u32>& order) {
  for (const Bucket& bucket : setup.buckets) {
    exec.for_each(bucket.count - bucket.kept,
                  DropAtRandom{drop_order(bucket, key), keys.data() + bucket.first_piece});
  }
  exec.sort_pairs(keys, order, 32);
}

// The CPU has a faster overload with the same result.
template <class Exec>
Array<u32> sort_pieces(Exec& exec, const PlanSetup& setup, const KeyRule& rule, u64 key) {
  Array<u32> order = allocate<u32>(exec, rule.lengths.stride);
  Array<u32> keys = allocate<u32>(exec, order.size());
  exec.for_each(order.size(), MakeSortKey{rule, key_for(Use::noise, key), keys.data(), order.data()});
  drop_and_sort(exec, setup, key, keys, order);
  return order;
}

// The first `setup.rows` entries count. Pieces that `drop_last` takes sort behind them.
template <class Exec>
Array<u32> draw_order(Exec& exec, const PlanSetup& setup, KeyRule rule, u64 key) {
  const auto stage = exec.stage("snugbatch order");
  const PlanOptions& options = setup.options;
  const u32 count = setup.pieces.count;
  rule.lengths = setup.lengths();
  if (order_is_fixed(setup)) return count_up(exec, count);

  Array<u32> order;
  if (setup.input_order) {
    order = count_up(exec, count);
    Array<u32> keys = count_up(exec, count);
    drop_and_sort(exec, setup, key, keys, order);
  } else {
    KeyRule first = rule;
    if (options.sort_window) first.table = nullptr;  // The windows themselves are random.
    order = sort_pieces(exec, setup, first, key);
  }

  if (options.sort_window && setup.rows > 0) {
    order = order.first(setup.rows);
    Array<u32> keys = allocate<u32>(exec, setup.rows);
    const auto window = static_cast<u32>(*options.sort_window);
    exec.for_each(setup.rows,
                  MakeWindowKey{rule, key_for(Use::window, key), window,
                                kNone / divide_up(setup.rows, window), order.data(), keys.data()});
    exec.sort_pairs(keys, order, 32);
  }
  return order;
}

}  // namespace snugbatch::detail
