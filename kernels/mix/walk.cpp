#include "mix/walk.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "common/huge_pages.hpp"
#include "common/images.hpp"
#include "common/vectorised.hpp"
#include "mix/piece_list.hpp"

namespace snugbatch::detail {
namespace {

constexpr i64 kUnit = i64{1} << kFractionBits;

// A longer range is listed in stretches of this many rows, so that it can be spread over several laps.
constexpr u64 kRowsInEntry = 16;

// Reads a source's examples in the order of its passes, a few dozen at once so that their cache misses
// overlap.
class Reader {
 public:
  Reader(const WalkRules& rules, u32 source) : rules_(&rules), source_(source) {}

  Piece at(i64 drawn) {
    if (drawn < first_ || drawn >= first_ + count_) run_vectorised([&] { fill(drawn); });
    return examples_[static_cast<std::size_t>(drawn - first_)];
  }

  // Whether the example that `at` just gave begins a pass.
  [[nodiscard]] bool begins_pass(i64 drawn) const { return drawn == first_ && index_ == 0; }

 private:
  void fill(i64 drawn) {
    const Members& members = *rules_->members;
    const u32 size = members.count(source_);
    first_ = drawn;
    index_ = static_cast<u32>(drawn % size);
    count_ = lesser(size - index_, kAtOnce);
    Piece* next = examples_.data();
    const auto add = [&](u32 index) { (next++)->example = members.example(source_, index); };
    if (rules_->options->shuffle) {
      const u64 key = draw(key_for(Use::walk, draw(0, rules_->options->seed)), source_);
      for_each_image(Permutation(size, draw(key, static_cast<u64>(drawn / size))), index_, count_, add);
    } else {
      for (u32 i = 0; i < count_; ++i) add(index_ + i);
    }
    for (Piece& piece : std::span(examples_).first(count_)) piece = members.lengths().whole(piece.example);
  }

  static constexpr u32 kAtOnce = 64;

  const WalkRules* rules_;
  u32 source_;
  i64 first_ = 0;
  u32 index_ = 0;  // Of the first, in its pass.
  u32 count_ = 0;
  std::array<Piece, kAtOnce> examples_{};
};

class Drawing {
 public:
  Drawing(const WalkRules& rules, std::vector<Cursor> cursors, i64 most_cells)
      : members_(rules.members),
        most_cells_(most_cells),
        draw_{std::vector<SourceDraw>(cursors.size()), std::move(cursors)} {
    const PlanOptions& options = *rules.options;
    for (u32 source = 0; source < members_->sources(); ++source) readers_.emplace_back(rules, source);
    if (!cuts_examples(options)) return;
    width_ = static_cast<u32>(only_max_length(options));
    grain_ = cuts_afresh(options) ? 1 : width_;
    by_tokens_ = options.weigh_by == WeighBy::tokens;
  }

  // Takes as much as the source is owed, and no more.
  void take_owed(u32 source, std::size_t expected) {
    const Cursor& cursor = draw_.end[source];
    reserve_huge(draw_.sources[source].entries, expected);
    while (!full_) {
      const Piece rest = next(source);
      const i64 amount = members_->amount(rest);
      // Examples that count for nothing go with the pass that they belong to.
      if (amount == 0 && cursor.owed < kUnit / 2 && begins_pass(source)) return;
      if (amount > 0 && amount * kUnit > cursor.owed) {
        const i64 tokens = by_tokens_ ? cursor.owed / kUnit / grain_ * grain_ : 0;
        if (tokens > 0) take(source, rest, static_cast<u32>(tokens), tokens);
        return;
      }
      take(source, rest, rest.length, amount);
    }
  }

  // The least that the source can give beyond what it is owed.
  i64 next_amount(u32 source) {
    const i64 amount = members_->amount(next(source));
    return by_tokens_ ? lesser<i64>(amount, grain_) : amount;
  }

  void take_next(u32 source) {
    const Piece rest = next(source);
    const i64 amount = next_amount(source);
    if (!full_) take(source, rest, by_tokens_ ? static_cast<u32>(amount) : rest.length, amount);
    take_owed(source, 0);
  }

  [[nodiscard]] i64 owed(u32 source) const { return draw_.end[source].owed; }
  Draw finish() && { return std::move(draw_); }

 private:
  Piece next(u32 source) {
    const Cursor& cursor = draw_.end[source];
    const Piece whole = readers_[source].at(cursor.drawn);
    return {whole.example, static_cast<u32>(cursor.skip), whole.length - static_cast<u32>(cursor.skip)};
  }

  [[nodiscard]] bool begins_pass(u32 source) const {
    return readers_[source].begins_pass(draw_.end[source].drawn) && draw_.end[source].skip == 0;
  }

  void take(u32 source, Piece rest, u32 tokens, i64 amount) {
    if (const i64 room = most_cells_ - draw_.cells; greater(tokens, 1U) > room) {
      full_ = true;
      if (draw_.cells > 0) return;
      if (const i64 most = width_ > 0 ? greater<i64>(room / grain_, 1) * grain_ : tokens; most < tokens) {
        tokens = static_cast<u32>(most);
        amount = by_tokens_ ? most : 0;
      }
    }
    SourceDraw& own = draw_.sources[source];
    if (begins_pass(source) && !own.entries.empty())
      own.pass_starts.push_back(static_cast<u32>(own.entries.size()));
    list(own.entries, {rest.example, rest.skip, tokens}, amount);
    own.amount += amount;
    draw_.cells += greater(tokens, 1U);
    Cursor& cursor = draw_.end[source];
    cursor.owed -= amount * kUnit;
    cursor.drawn += tokens == rest.length ? 1 : 0;
    cursor.skip = tokens == rest.length ? 0 : cursor.skip + tokens;
  }

  void list(std::vector<Entry>& entries, Piece range, i64 amount) const {
    for (const u64 most = kRowsInEntry * width_; most > 0 && range.length >= 2 * most;) {
      const auto length = static_cast<u32>(most);
      const i64 part = amount * length / range.length;
      entries.push_back({{range.example, range.skip, length}, static_cast<u32>(part)});
      range = {range.example, range.skip + length, range.length - length};
      amount -= part;
    }
    entries.push_back({range, static_cast<u32>(amount)});
  }

  const Members* members_;
  i64 most_cells_;
  u32 width_ = 0;           // These three are set if examples can be cut.
  u32 grain_ = 1;           // They are cut at multiples of this.
  bool by_tokens_ = false;  // A part of an example then counts for its tokens.
  bool full_ = false;
  std::vector<Reader> readers_;
  Draw draw_;
};

}  // namespace

Draw draw_sources(const WalkRules& rules, std::span<const u64> shares, std::vector<Cursor> cursors, i64 size,
                  i64 most_cells) {
  std::vector<u32> active;
  std::vector<std::size_t> expected;
  u128 examples = 0;
  for (u32 source = 0; source < shares.size(); ++source) {
    if (shares[source] == 0) continue;
    const u128 due = u128{shares[source]} * static_cast<u64>(size) << kFractionBits;
    const i64 owed = cursors[source].owed +=
        static_cast<i64>((due + (u128{1} << (kShareBits - 1))) >> kShareBits);
    const u128 own = u128{rules.members->count(source)} * static_cast<u64>(greater<i64>(owed / kUnit, 0)) /
                     static_cast<u64>(rules.totals[source]);
    check_piece_count(examples += own);
    active.push_back(source);
    expected.push_back(static_cast<std::size_t>(own + (own / 16) + 4));
  }
  Drawing drawing(rules, std::move(cursors), most_cells);
  for (std::size_t i = 0; i < active.size(); ++i) drawing.take_owed(active[i], expected[i]);

  // Each source is now short of its next example. Those nearest to it make up the total, as in an election by
  // largest remainders.
  i64 missing = 0;
  std::vector<std::pair<u64, u32>> nearest;
  for (const u32 source : active) {
    const i64 owed = drawing.owed(source);
    const i64 amount = drawing.next_amount(source);
    missing += owed;
    if (owed > 0 && amount > 0) nearest.emplace_back(~static_cast<u64>(owed / amount), source);
  }
  std::ranges::sort(nearest);
  for (const auto& [ignored, source] : nearest) {
    const i64 amount = drawing.next_amount(source) * kUnit;
    if (2 * missing < amount) break;
    drawing.take_next(source);
    missing -= amount;
  }
  return std::move(drawing).finish();
}

u32 length_at(const WalkRules& rules, u32 source, const Cursor& cursor) {
  return Reader(rules, source).at(cursor.drawn).length;
}

}  // namespace snugbatch::detail
