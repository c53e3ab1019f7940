// The examples end to end in a fresh order, cut into rows of `max_length`. The rows are then shuffled, and
// only the last has a tail:
//
//     b b b c c c
//     a a a a b b
//     c c a a . .
//
// The stream starts at a random token of its first example, whose earlier tokens come last. So even a corpus
// of one example gets fresh cuts.
#pragma once

#include "layouts/full_rows.hpp"

namespace snugbatch::detail {

// An epoch's *entries* are its examples in order, and then the first one's earlier tokens.
struct Stream {
  const u32* examples;  // These two are in input order.
  const u32* lengths;
  u32 count;
  u32 fraction;  // Of the first example, where the stream starts.
  u32 multiple;  // Of that start.
  u32* chosen;   // Each entry's place in the input, and later its example.
  i64* starts;   // Of each entry, and then the stream's end.

  // Writes the lengths, for a scan. The places are drawn beforehand, so that these reads at random can
  // overlap.
  SNUG_HD void operator()(i64 i) const {
    const u32 length = lengths[chosen[i]];
    const u32 cut = i == 0 ? scale(fraction, length) / multiple * multiple : 0;
    chosen[i] = examples[chosen[i]];
    starts[i] = length - cut;
    if (i > 0) return;
    starts[count] = cut;
    starts[count + 1] = 0;
  }

  // After the scan.
  [[nodiscard]] SNUG_HD Piece entry(u32 index) const {
    const auto length = [this](u32 i) { return static_cast<u32>(starts[i + 1] - starts[i]); };
    return {chosen[index < count ? index : 0], index == 0 ? length(count) : 0, length(index)};
  }

  // The last is left out if it has no token.
  [[nodiscard]] SNUG_HD u32 entries() const { return starts[count + 1] > starts[count] ? count + 1 : count; }

  [[nodiscard]] SNUG_HD u32 first_from(i64 token) const {
    return count_leading(count + 1, [&](u32 i) { return starts[i] < token; });
  }
};

struct WritePlace {
  bool shuffle;
  Permutation order;
  u32* places;
  SNUG_HD void operator()(i64 i) const {
    places[i] = shuffle ? order(static_cast<u32>(i)) : static_cast<u32>(i);
  }
};

struct RowCut {
  u32 row;  // In the stream.
  u32 first_entry;
};

// Finds each row's entries. An empty one belongs to the row of the next token. Leaves zeros after the last
// row, for the scans to turn into totals.
struct CutRow {
  Stream stream;
  u32 rows;
  u32 width;
  bool has_tail;
  bool shuffle;
  Permutation permutation;  // Of the rows without a tail.
  RowCut* cuts;
  u32* slots;
  u32* segments;

  SNUG_HD void operator()(i64 i) const {
    if (i >= rows) {
      slots[i] = segments[i] = 0;
      return;
    }
    const bool tail = has_tail && i + 1 == rows;
    const u32 row = shuffle && !tail ? permutation(static_cast<u32>(i)) : static_cast<u32>(i);
    const i64 begin = i64{row} * width;
    u32 first = stream.first_from(begin);
    if (stream.starts[first] > begin) --first;
    cuts[i] = {row, first};
    slots[i] = (row + 1 == rows ? stream.entries() : stream.first_from(begin + width)) - first;
    segments[i] = slots[i] + (tail ? 1 : 0);
  }
};

// Segment i holds piece i. Only the device knows how many there are, so one more row takes up the spare ones.
struct WriteCutPiece {
  CutRow cut;  // Its slots and segments have been scanned.
  u32* examples;
  u32* skips;
  u32* lengths;
  u32* segment_pieces;
  u32* segment_starts;

  [[nodiscard]] SNUG_HD static u32 range(u32 row) { return row; }

  SNUG_HD void item(u32 row, u32 index) const {
    const u32 segment = cut.segments[row] + index;
    const bool real = row < cut.rows && index < cut.slots[row + 1] - cut.slots[row];
    Piece piece{0, 0, 0};
    i64 cell = 0;
    if (row < cut.rows) {
      const i64 begin = i64{cut.cuts[row].row} * cut.width;
      const u32 entry = cut.cuts[row].first_entry + index;
      const i64 start = cut.stream.starts[entry];
      cell = greater<i64>(start - begin, 0);
      if (real) {
        const auto earlier = static_cast<u32>(begin + cell - start);
        piece = cut.stream.entry(entry);
        piece = {piece.example, piece.skip + earlier,
                 lesser(piece.length - earlier, cut.width - static_cast<u32>(cell))};
      }
    }
    examples[segment] = piece.example;
    skips[segment] = piece.skip;
    lengths[segment] = piece.length;
    segment_pieces[segment] = real ? segment : kNone;
    segment_starts[segment] = (row * cut.width) + static_cast<u32>(cell);
  }
};

class ConcatenatedLayout : public FullRowLayout {
 public:
  static constexpr std::string_view kName = "concatenated";

  static void check(const PlanOptions& options, u32 sequences) {
    check_rows(options, sequences, kName);
    if (options.overlong != Overlong::error)
      refuse(
          "overlong is set, but the concatenated layout already cuts long examples across rows; leave it "
          "out");
    if (options.max_examples_per_row)
      refuse("max_examples_per_row is ", *options.max_examples_per_row,
             ", but the concatenated layout fills every row; leave it out, or use the packed layout");
    if (only_max_length(options) % options.pad_to_multiple_of != 0) {
      refuse("max_length is ", only_max_length(options), ", which is no multiple of pad_to_multiple_of ",
             options.pad_to_multiple_of, ", and the concatenated layout has no padding");
    }
  }

  template <class Exec>
  void prepare(Exec& exec, PlanSetup& setup, const Histogram& histogram, const Sequences& /*sequences*/) {
    set_width(setup, static_cast<u32>(only_max_length(setup.options)), kName);
    const i64 cells = total_size(histogram);
    const i64 rows = std::max<i64>(divide_up<i64>(cells, width_), 1);
    // Each row may cut an example, and so may the stream's start. A tail and the end take an entry each.
    const i64 pieces = setup.pieces.count + rows + 2;
    if (pieces > kMaxExamples) {
      refuse("cutting at max_length ", width_, " may give ", pieces, " parts, above the limit of ",
             kMaxExamples, "; raise max_length, or use fewer examples");
    }
    pieces_ = static_cast<u32>(pieces);
    has_tail_ = rows * width_ > cells;
    set_rows(exec, setup, static_cast<u32>(rows));
    const u64 in_batch = setup.buckets.front().rows;
    const u64 filled = std::min<u64>(in_batch, rows_);
    most_examples_ =
        static_cast<u32>(std::min<u64>(count_shortest(histogram, filled * width_) + (2 * filled), pieces_));
    most_bounds_ = static_cast<u32>(most_examples_ + 2 + (setup.options.fixed_shapes ? in_batch : 0));
  }

  template <class Exec>
  void arrange(Exec& exec, const PlanSetup& setup, u64 key, EpochPlan& plan, const Table& table) const {
    cut_batches(exec, setup, {}, table);
    const auto stage = exec.stage("snugbatch concatenate");
    const Pieces& whole = setup.pieces;
    const bool shuffle = shuffles_rows(setup);  // Or `drop_last` would take the same tail in every epoch.
    const Array<i64> starts = allocate<i64>(exec, i64{whole.count} + 2);
    const Array<u32> chosen = allocate<u32>(exec, whole.count);
    exec.for_each(whole.count,
                  WritePlace{shuffle, Permutation(whole.count, key_for(Use::deal, key)), chosen.data()});
    const Stream stream{whole.examples.data(),
                        whole.lengths.data(),
                        whole.count,
                        shuffle ? high_half(key_for(Use::start, key)) : 0,
                        piece_multiple(setup.options),
                        chosen.data(),
                        starts.data()};
    exec.for_each(whole.count, stream);
    exec.scan(starts);

    const Array<RowCut> cuts = allocate<RowCut>(exec, rows_);
    const Array<u32> slots = allocate<u32>(exec, i64{rows_} + 2);
    const Array<u32> segments = allocate<u32>(exec, slots.size());
    const Permutation permutation(std::max(rows_ - (has_tail_ ? 1 : 0), 1U), key_for(Use::rows, key));
    const CutRow cut{stream,
                     rows_,
                     width_,
                     has_tail_,
                     shuffle,
                     permutation,
                     cuts.data(),
                     plan.storage.keep(slots),
                     plan.storage.keep(segments)};
    exec.for_each(slots.size(), cut);
    exec.scan(slots);
    exec.scan(segments);
    exec.for_each(1, WriteValue{cut.segments + rows_ + 1, pieces_});

    plan.pieces = {pieces_, allocate<u32>(exec, pieces_), allocate<u32>(exec, pieces_),
                   allocate<u32>(exec, pieces_)};
    Storage& storage = plan.storage;
    const WriteCutPiece write{cut,
                              storage.keep(plan.pieces.examples),
                              storage.keep(plan.pieces.skips),
                              storage.keep(plan.pieces.lengths),
                              storage.keep(allocate<u32>(exec, pieces_)),
                              storage.keep(allocate<u32>(exec, pieces_))};
    exec.for_each_in_ranges(cut.segments, rows_ + 1, pieces_, write);
    plan.segments = pieces_;
    plan.row_slots = cut.slots;
    plan.row_segments = cut.segments;
    plan.arrangement.pieces = plan.pieces.table();
    // The one tail comes last, so the two lists are the same.
    plan.arrangement.order = plan.arrangement.segment_pieces = write.segment_pieces;
    plan.arrangement.segment_starts = write.segment_starts;
    measure_lengths(exec, setup, plan, table);
  }

  // Beside its whole examples, a row may hold two ends, and each source's first and last of the epoch.
  void allow_repeats(const PlanSetup& setup, u32 shortest, u32 sources) {
    allow_in_each_row(
        setup, shortest == 0 ? 2 * u64{width_} : std::min(width_, (width_ / shortest) + 4 + (2 * sources)));
  }

 private:
  u32 pieces_ = 0;  // More than any epoch has.
  bool has_tail_ = false;
};

}  // namespace snugbatch::detail
