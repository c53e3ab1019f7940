#include "mix/laps.hpp"

#include <algorithm>
#include <tuple>

namespace snugbatch::detail {
namespace {

// *Times* run from 0 to this over an epoch. Each source gives its amount evenly over that time.
constexpr u64 kEnd = u64{1} << 40;

// A pass may end early by this part of its time, to share a lap's end with another source. With many sources
// that keeps laps long, and it changes the source's share of a step by no more than that part.
constexpr u64 kLeeway = 32;

// What one source gives of one pass.
struct Pass {
  u32 source = 0;
  u32 begin = 0;  // Entries.
  u32 end = 0;
  u64 amount = 0;
  u64 end_time = kEnd;
  u64 leeway = 0;
  u32 last_lap = kNone;  // kNone: the epoch's last.
};

struct Range {
  u32 lap;
  u32 source;
  u32 begin;
  u32 end;
};

u64 scaled(u64 value, u64 numerator, u64 denominator) {
  return denominator == 0 ? 0 : static_cast<u64>(u128{value} * numerator / denominator);
}

// Source after source.
std::vector<Pass> list_passes(const Draw& draw) {
  std::vector<Pass> passes;
  for (u32 source = 0; source < draw.sources.size(); ++source) {
    const SourceDraw& own = draw.sources[source];
    const auto total = static_cast<u64>(own.amount);
    u32 begin = 0;
    u64 before = 0;
    for (const auto& [end, so_far] : own.pass_starts) {
      const u64 amount = static_cast<u64>(so_far) - before;
      before += amount;
      passes.push_back({source, std::exchange(begin, end), end, amount, scaled(kEnd, before, total),
                        scaled(kEnd / kLeeway, lesser(amount, total - before), total)});
    }
    if (own.size() > 0) passes.push_back({source, begin, own.size(), total - before});
  }
  return passes;
}

// The time at which each lap ends. Beside those that passes need, laps end at each multiple of `step`.
std::vector<u64> end_laps(std::vector<Pass>& passes, u64 step) {
  std::vector<Pass*> ending;
  for (std::size_t i = 0; i + 1 < passes.size(); ++i) {
    if (passes[i].source == passes[i + 1].source) ending.push_back(&passes[i]);
  }
  std::ranges::stable_sort(ending, {}, &Pass::end_time);
  std::vector<u64> times;
  u64 next_step = step;
  const auto step_up_to = [&](u64 time) {
    for (; next_step < time; next_step += step) times.push_back(next_step);
  };
  for (Pass* pass : ending) {
    step_up_to(pass->end_time);
    const bool follows_own = pass->begin > 0 && (pass - 1)->last_lap + 1 == times.size();
    if (times.empty() || follows_own || pass->end_time - times.back() > pass->leeway)
      times.push_back(pass->end_time);
    pass->last_lap = static_cast<u32>(times.size() - 1);
  }
  step_up_to(kEnd);
  times.push_back(kEnd);
  return times;
}

// Spreads a pass evenly over its laps. An entry's time is at the same random fraction of each, or sources
// that give few entries would all give them at the same times.
void spread(const Pass& pass, std::span<const u32> amounts, std::span<const u64> times, u32 first_lap,
            u32 fraction, std::vector<Range>& ranges) {
  const u32 last_lap = lesser(pass.last_lap, static_cast<u32>(times.size() - 1));
  const u64 start = first_lap == 0 ? 0 : times[first_lap - 1];
  const u64 duration = times[last_lap] - start;
  u64 before = 0;
  const auto place = [&](u32 entry) { return before + scale(fraction, amounts[entry]); };
  for (u32 begin = pass.begin, lap = first_lap; begin < pass.end;) {
    const u64 time = start + scaled(duration, place(begin), pass.amount);
    lap = static_cast<u32>(std::upper_bound(&times[lap], &times[last_lap], time) - times.data());
    u32 end = pass.end;
    if (lap < last_lap) {
      const u64 limit = scaled(pass.amount, times[lap] - start, duration);
      before += amounts[begin];
      for (end = begin + 1; end < pass.end && place(end) < limit; ++end) before += amounts[end];
    }
    ranges.push_back({lap, pass.source, std::exchange(begin, end), end});
  }
}

// If nothing will reorder a lap, many short laps are what interleaves the sources.
bool keeps_order(const PlanOptions& options) {
  return !options.shuffle && !*options.group_by_length && !has_buckets(options) &&
         options.layout != Layout::packed;
}

}  // namespace

PieceList list_in_laps(const Draw& draw, const HostLengths& lengths, const PlanOptions& options, u64 key) {
  std::size_t count = 0;
  for (const SourceDraw& source : draw.sources) count += source.size();
  std::vector<Pass> passes = list_passes(draw);
  const std::vector<u64> times = end_laps(passes, keeps_order(options) ? kEnd / (count + 1) : kEnd);

  std::vector<Range> ranges;
  u32 first_lap = 0;
  for (const Pass& pass : passes) {
    const u32 fraction =
        options.shuffle ? high_half(detail::draw(key_for(Use::laps, key), pass.source)) : 1U << 31;
    spread(pass, draw.sources[pass.source].amounts, times, pass.begin == 0 ? 0 : first_lap, fraction, ranges);
    first_lap = pass.last_lap + 1;
  }
  std::ranges::stable_sort(ranges, {}, &Range::lap);

  PieceLister lister(lengths, options, count);
  u32 lap = 0;
  for (const Range& range : ranges) {
    if (std::exchange(lap, range.lap) != range.lap && !keeps_order(options)) lister.end_lap();
    const SourceDraw& own = draw.sources[range.source];
    const auto part = [&](std::span<const u32> all) {
      return all.empty() ? all : all.subspan(range.begin, range.end - range.begin);
    };
    lister.add(part(own.examples), part(own.skips), part(own.lengths));
  }
  return std::move(lister).finish();
}

}  // namespace snugbatch::detail
