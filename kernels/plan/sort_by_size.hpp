// Sorts the pieces by size once, which gives the histogram and makes each bucket a range of pieces.
#pragma once

#include "plan/fit.hpp"

namespace snugbatch::detail {

struct WriteLengths {
  PieceTable pieces;
  Sequences sequences;
  u32 multiple;
  i64 count;
  u32* lengths;
  SNUG_HD void operator()(i64 i) const {
    const Piece piece = pieces[static_cast<u32>(i)];
    for (u32 s = 0; s < sequences.count; ++s) {
      lengths[(s * count) + i] = with_gap(sequences.length(s, piece), multiple);
    }
  }
};

struct WriteSize {
  PieceTable pieces;
  Sequences sequences;
  u32 multiple;
  u32* sizes;
  SNUG_HD void operator()(i64 i) const {
    const Piece piece = pieces[static_cast<u32>(i)];
    i32 size = 0;
    for (u32 s = 0; s < sequences.count; ++s) size = greater(size, sequences.length(s, piece));
    sizes[i] = with_gap(size, multiple);
  }
};

struct MarkNewSize {
  const u32* sizes;
  i64 count;
  u32* marks;
  SNUG_HD void operator()(i64 i) const {
    marks[i] = i < count && (i == 0 || sizes[i] != sizes[i - 1]) ? 1 : 0;
  }
};

struct WriteSizeClass {
  const u32* sizes;
  const u32* classes_before;
  SizeClass* classes;
  SNUG_HD void operator()(i64 i) const {
    if (classes_before[i + 1] != classes_before[i])
      classes[classes_before[i]] = {sizes[i], static_cast<u32>(i), 0};
  }
};

struct SizeToBucket {
  const u32* least_sizes;
  u32 buckets;
  u32* sizes;
  SNUG_HD void operator()(i64 i) const { sizes[i] = last_starting_by(least_sizes, buckets, sizes[i]); }
};

// The pieces' sizes, rising, and the piece that has each.
struct SortedSizes {
  Array<u32> sizes;
  Array<u32> order;
};

template <class Exec>
SortedSizes list_sizes(Exec& exec, const PlanSetup& setup, const Sequences& sequences) {
  const Pieces& pieces = setup.pieces;
  SortedSizes listed{allocate<u32>(exec, pieces.count), count_up(exec, pieces.count)};
  exec.for_each(pieces.count,
                WriteSize{pieces.table(), sequences, piece_multiple(setup.options), listed.sizes.data()});
  return listed;
}

template <class Exec>
SortedSizes sort_by_size(Exec& exec, const PlanSetup& setup, const Sequences& sequences) {
  SortedSizes sorted = list_sizes(exec, setup, sequences);
  const i64 longest =
      value_range(exec, Values{sorted.sizes.data(), DType::uint32}, setup.pieces.count).greatest;
  exec.sort_pairs(sorted.sizes, sorted.order, highest_bit(static_cast<u32>(longest) | 1) + 1);
  return sorted;
}

template <class Exec>
Histogram make_histogram(Exec& exec, const Array<u32>& sorted_sizes) {
  const i64 count = sorted_sizes.size();
  const Array<u32> classes_before = allocate<u32>(exec, count + 1);
  exec.for_each(count + 1, MarkNewSize{sorted_sizes.data(), count, classes_before.data()});
  exec.scan(classes_before);
  const Array<SizeClass> classes =
      allocate<SizeClass>(exec, download_one(exec, classes_before.data() + count));
  exec.for_each(count, WriteSizeClass{sorted_sizes.data(), classes_before.data(), classes.data()});
  Histogram histogram = download(exec, classes.data(), classes.size());
  for (std::size_t i = 0; i < histogram.size(); ++i) {
    histogram[i].count =
        (i + 1 < histogram.size() ? histogram[i + 1].start : static_cast<u32>(count)) - histogram[i].start;
  }
  return histogram;
}

// Stable, so that each bucket keeps the input order.
template <class Exec>
Array<u32> sort_by_bucket(Exec& exec, const PlanSetup& setup, const Sequences& sequences,
                          const Histogram& histogram) {
  const std::vector<Bucket>& buckets = setup.buckets;
  SortedSizes listed = list_sizes(exec, setup, sequences);
  if (buckets.size() == 1) return listed.order;
  std::vector<u32> least_sizes;
  least_sizes.reserve(buckets.size());
  for (const Bucket& bucket : buckets) least_sizes.push_back(histogram[bucket.first_class].size);
  const Array<u32> uploaded = upload(exec, least_sizes);
  const auto count = static_cast<u32>(buckets.size());
  exec.for_each(setup.pieces.count, SizeToBucket{uploaded.data(), count, listed.sizes.data()});
  exec.sort_pairs(listed.sizes, listed.order, highest_bit(count - 1) + 1);
  return listed.order;
}

// `sorted.sizes` is empty, unless it is in that order and there is one sequence.
template <class Exec>
void reorder_pieces(Exec& exec, PlanSetup& setup, const SortedSizes& sorted, const Sequences& sequences) {
  Pieces& pieces = setup.pieces;
  if (sorted.sizes.size() > 0) pieces.lengths = {};
  for (Array<u32>* array : {&pieces.examples, &pieces.skips, &pieces.lengths, &pieces.labels})
    reorder(exec, *array, sorted.order);
  // One sequence's lengths are the sizes, which saves reading offsets at random.
  if (sorted.sizes.size() > 0) {
    pieces.lengths = sorted.sizes;
    return;
  }
  if (sequences.corruption.any()) pieces.stored = std::exchange(pieces.lengths, {});
  const PieceTable table = pieces.table();
  if (pieces.lengths.size() == 0) pieces.lengths = allocate<u32>(exec, i64{pieces.count} * sequences.count);
  exec.for_each(pieces.count, WriteLengths{table, sequences, piece_multiple(setup.options), pieces.count,
                                           pieces.lengths.data()});
}

template <class Exec>
Histogram sort_into_buckets(Exec& exec, PlanSetup& setup, const Sequences& sequences) {
  const PlanOptions& options = setup.options;
  Pieces& pieces = setup.pieces;
  SortedSizes sorted = sort_by_size(exec, setup, sequences);
  Histogram histogram = make_histogram(exec, sorted.sizes);
  if (sequences.count > 1 || setup.input_order) sorted.sizes = {};

  const i64 widest = options.buckets.empty() ? kMaxCells : options.buckets.back();
  if (histogram.back().size > widest && !cuts_afresh(options)) {
    reorder_pieces(exec, setup, sorted, sequences);
    refuse(describe_too_long(exec, setup, {}, static_cast<u32>(widest) + 1), " but ",
           options.buckets.empty() ? "the limit is " : "the last of buckets is ", widest,
           "; set max_length with overlong = ", setup.overlong_choices);
  }
  const u32 multiple = piece_multiple(options);  // The longest piece's gap is less than this.
  setup.last_position = static_cast<i32>(greater(histogram.back().size, multiple) - multiple);
  setup.buckets = make_buckets(histogram, options, setup.known.widths);
  if (setup.input_order) sorted.order = sort_by_bucket(exec, setup, sequences, histogram);
  reorder_pieces(exec, setup, sorted, sequences);

  for (Bucket& bucket : setup.buckets) {
    for (u32 i = 0; sequences.count > 1 && i < sequences.count; ++i) {
      const Values lengths{pieces.lengths_of(i) + bucket.first_piece, DType::uint32};
      bucket.longest[i] = static_cast<u32>(value_range(exec, lengths, bucket.count).greatest);
    }
    set_widths(bucket, sequences, setup.budget, options);
  }
  return histogram;
}

}  // namespace snugbatch::detail
