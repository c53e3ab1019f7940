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

constexpr u32 kAtOnce = 256;

// Consecutive examples of one pass of a source. They are read together, so that their cache misses overlap.
struct Block {
  i64 first = 0;  // As a cursor's `drawn`.
  u32 count = 0;
  bool begins_pass = false;
  std::array<u32, kAtOnce> examples{};
  std::array<u32, kAtOnce> lengths{};
  std::array<u32, kAtOnce> amounts{};
  i64 amount = 0;
  i64 cells = 0;
  u32 longest = 0;

  [[nodiscard]] bool holds(i64 drawn) const { return drawn >= first && drawn < first + count; }

  void read(const WalkRules& rules, u32 source, i64 drawn) {
    const Members& members = *rules.members;
    const u32 size = members.count(source);
    const auto index = static_cast<u32>(drawn % size);
    first = drawn;
    count = lesser(size - index, kAtOnce);
    begins_pass = index == 0;
    run_vectorised([&] {
      u32* next = examples.data();
      if (rules.options->shuffle) {
        const u64 key = draw(key_for(Use::walk, draw(0, rules.options->seed)), source);
        for_each_image(Permutation(size, draw(key, static_cast<u64>(drawn / size))), index, count,
                       [&](u32 image) { *next++ = image; });
      } else {
        std::iota(next, next + count, index);
      }
      members.look_up(source, std::span(examples).first(count), lengths.data(), amounts.data());
      const std::span own(lengths.data(), count);
      amount = std::accumulate(amounts.begin(), amounts.begin() + count, i64{0});
      cells = std::accumulate(own.begin(), own.end(), i64{0},
                              [](i64 sum, u32 length) { return sum + greater(length, 1U); });
      longest = std::accumulate(own.begin(), own.end(), 0U, greater<u32>);
    });
  }
};

struct Arena {
  explicit Arena(std::size_t bytes) : block(new std::byte[bytes]), resource(block.get(), bytes) {
    ask_for_huge_pages(block.get(), bytes);
  }

  std::unique_ptr<std::byte[]> block;
  std::pmr::monotonic_buffer_resource resource;
};

// Where the rest of an example may be cut: after `lead + k * step` tokens, for k from 1 to `count`. Its parts
// end there, so it has the same parts however many epochs draw it.
struct Cuts {
  i64 lead = 0;
  i64 step = 1;
  i64 count = 0;
  u32 length = 0;

  // 0 if there is no such cut.
  [[nodiscard]] u32 at_most(i64 tokens) const {
    const i64 steps = lesser((tokens - lead) / step, count);
    return steps > 0 ? static_cast<u32>(lead + (steps * step)) : 0;
  }

  // All of it if there is no such cut.
  [[nodiscard]] u32 at_least(i64 tokens) const {
    const i64 steps = divide_up(greater<i64>(tokens - lead, 1), step);
    return steps <= count ? static_cast<u32>(lead + (steps * step)) : length;
  }
};

class Drawing {
 public:
  // `expected` has about how many entries each source will give.
  Drawing(const WalkRules& rules, std::vector<Cursor> cursors, std::span<const std::size_t> expected,
          i64 most_cells)
      : rules_(&rules),
        members_(rules.members),
        most_cells_(most_cells),
        blocks_(cursors.size()),
        draw_{.end = std::move(cursors)} {
    const PlanOptions& options = *rules.options;
    if (cuts_examples(options)) {
      width_ = static_cast<u32>(only_max_length(options));
      in_parts_ = options.weigh_by != WeighBy::examples;
    }
    const auto arena =
        std::make_shared<Arena>(4 * sizeof(u32) * std::reduce(expected.begin(), expected.end()));
    draw_.memory = {arena, &arena->resource};
    draw_.sources.reserve(expected.size());
    for (const std::size_t count : expected) {
      SourceDraw& own = draw_.sources.emplace_back(draw_.memory.get());
      for (auto* each : {&own.examples, &own.lengths, &own.amounts}) each->reserve(count);
      if (width_ > 0) own.skips.reserve(count);
    }
  }

  // Takes as much as the source is owed, and no more.
  void take_owed(u32 source) {
    const Cursor& cursor = draw_.end[source];
    while (!full_) {
      if (take_block(source)) continue;
      const Piece rest = next(source);
      const i64 amount = members_->amount(rest);
      // Examples that count for nothing go with the pass that they belong to.
      if (amount == 0 && cursor.owed < kUnit / 2 && begins_pass(source)) return;
      if (amount > 0 && amount * kUnit > cursor.owed) {
        const u32 tokens = in_parts_ ? cuts_of(rest).at_most(cursor.owed / kUnit * rest.length / amount) : 0;
        if (tokens > 0) take(source, rest, tokens);
        return;
      }
      take(source, rest, rest.length);
    }
  }

  // The least that the source can give beyond what it is owed.
  i64 next_amount(u32 source) {
    const Piece rest = next(source);
    return members_->amount({rest.example, rest.skip, least_part(rest)});
  }

  void take_next(u32 source) {
    const Piece rest = next(source);
    if (!full_) take(source, rest, least_part(rest));
    take_owed(source);
  }

  [[nodiscard]] i64 owed(u32 source) const { return draw_.end[source].owed; }
  Draw finish() && { return std::move(draw_); }

 private:
  [[nodiscard]] Cuts cuts_of(Piece rest) const {
    const Repeats& repeats = members_->lengths().repeats();
    const i64 lead = rest.skip == 0 ? repeats.added(rest.example) - repeats.suffix : 0;
    const i64 step =
        cuts_afresh(*rules_->options) ? piece_multiple(*rules_->options) : repeats.step(rest.example, width_);
    return {lead, step, (rest.length - lead - repeats.suffix - 1) / step, rest.length};
  }

  // The fewest tokens that count for something, if any do.
  [[nodiscard]] u32 least_part(Piece rest) const {
    const i64 amount = members_->amount(rest);
    if (!in_parts_ || amount == 0) return rest.length;
    return cuts_of(rest).at_least(divide_up<i64>(rest.length, amount));
  }

  const Block& block_of(u32 source) {
    const i64 drawn = draw_.end[source].drawn;
    if (!blocks_[source].holds(drawn)) blocks_[source].read(*rules_, source, drawn);
    return blocks_[source];
  }

  Piece next(u32 source) {
    const Cursor& cursor = draw_.end[source];
    const Block& block = block_of(source);
    const auto index = static_cast<std::size_t>(cursor.drawn - block.first);
    return {block.examples[index], static_cast<u32>(cursor.skip),
            block.lengths[index] - static_cast<u32>(cursor.skip)};
  }

  bool begins_block(u32 source) {
    return block_of(source).first == draw_.end[source].drawn && draw_.end[source].skip == 0;
  }
  bool begins_pass(u32 source) { return begins_block(source) && blocks_[source].begins_pass; }

  void note_pass(u32 source) {
    SourceDraw& own = draw_.sources[source];
    if (begins_pass(source) && own.size() > 0) own.pass_starts.emplace_back(own.size(), own.amount);
  }

  // The usual case: all of a block is owed, and is taken as it is.
  bool take_block(u32 source) {
    Cursor& cursor = draw_.end[source];
    const Block& block = block_of(source);
    if (!begins_block(source) || (block.amount + 1) * kUnit > cursor.owed ||
        block.cells > most_cells_ - draw_.cells || (width_ > 0 && block.longest >= 2 * kRowsInEntry * width_))
      return false;
    note_pass(source);
    SourceDraw& own = draw_.sources[source];
    own.examples.insert(own.examples.end(), block.examples.begin(), block.examples.begin() + block.count);
    own.lengths.insert(own.lengths.end(), block.lengths.begin(), block.lengths.begin() + block.count);
    own.amounts.insert(own.amounts.end(), block.amounts.begin(), block.amounts.begin() + block.count);
    if (width_ > 0) own.skips.resize(own.size());
    own.amount += block.amount;
    draw_.cells += block.cells;
    cursor.owed -= block.amount * kUnit;
    cursor.drawn += block.count;
    return true;
  }

  void take(u32 source, Piece rest, u32 tokens) {
    if (const i64 room = most_cells_ - draw_.cells; greater(tokens, 1U) > room) {
      full_ = true;
      if (draw_.cells > 0) return;
      if (width_ > 0) tokens = greater(cuts_of(rest).at_most(room), cuts_of(rest).at_least(1));
    }
    const i64 amount = members_->amount({rest.example, rest.skip, tokens});
    note_pass(source);
    SourceDraw& own = draw_.sources[source];
    list(own, {rest.example, rest.skip, tokens}, amount);
    own.amount += amount;
    draw_.cells += greater(tokens, 1U);
    Cursor& cursor = draw_.end[source];
    cursor.owed -= amount * kUnit;
    cursor.drawn += tokens == rest.length ? 1 : 0;
    cursor.skip = tokens == rest.length ? 0 : cursor.skip + tokens;
  }

  void list(SourceDraw& own, Piece range, i64 amount) const {
    const u64 most = kRowsInEntry * width_;
    do {
      const bool last = most == 0 || range.length < 2 * most;
      const u32 length = last ? range.length : cuts_of(range).at_most(static_cast<i64>(most));
      const i64 part = last ? amount : amount * length / range.length;
      own.examples.push_back(range.example);
      if (width_ > 0) own.skips.push_back(range.skip);
      own.lengths.push_back(length);
      own.amounts.push_back(static_cast<u32>(part));
      range = {range.example, range.skip + length, range.length - length};
      amount -= part;
    } while (range.length > 0);
  }

  const WalkRules* rules_;
  const Members* members_;
  i64 most_cells_;
  u32 width_ = 0;          // 0 unless examples can be cut.
  bool in_parts_ = false;  // Whether a part of an example counts for its share.
  bool full_ = false;
  std::vector<Block> blocks_;
  Draw draw_;
};

}  // namespace

Draw draw_sources(const WalkRules& rules, std::span<const u64> shares, std::vector<Cursor> cursors, i64 size,
                  i64 most_cells) {
  std::vector<u32> active;
  std::vector<std::size_t> expected(shares.size());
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
    expected[source] = static_cast<std::size_t>(own + (own / 16) + 4);
  }
  Drawing drawing(rules, std::move(cursors), expected, most_cells);
  for (const u32 source : active) drawing.take_owed(source);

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

Piece example_at(const WalkRules& rules, u32 source, const Cursor& cursor) {
  Block block;
  block.read(rules, source, cursor.drawn);
  return {block.examples.front(), 0, block.lengths.front()};
}

bool may_stand_at(const WalkRules& rules, u32 source, const Cursor& cursor) {
  if (rules.members->count(source) == 0 || !cuts_examples(*rules.options)) return false;
  const Piece whole = example_at(rules, source, cursor);
  const Repeats& repeats = rules.members->lengths().repeats();
  const i64 end = cursor.skip + repeats.suffix;
  return end > repeats.added(whole.example) && end < whole.length &&
         cursor.skip % piece_multiple(*rules.options) == 0;
}

}  // namespace snugbatch::detail
