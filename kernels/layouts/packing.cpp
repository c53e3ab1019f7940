#include "layouts/packing.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

namespace snugbatch::detail {
namespace {

// Best fit keeps filling a row with pieces of one size until no more go in, and treats equal rows alike. So
// rows are handled in groups, and the work depends on the distinct sizes rather than on the pieces.
class Packer {
 public:
  Packer(u32 capacity, u32 most_slots) : capacity_(capacity), most_slots_(most_slots) {}

  void place(const SizeClass& sizes) {
    // Empty pieces fit anywhere. Spreading them keeps cu_seq_lens short.
    const bool spread = sizes.size == 0 && most_slots_ == kNone && rows_ > 0;
    const u32 most_per_row = spread ? divide_up(sizes.count, rows_) : kNone;
    for (u32 placed = 0; placed < sizes.count;) {
      const u32 left = sizes.count - placed;
      const auto best = open_.lower_bound({sizes.size, 0});
      const bool fresh = best == open_.end();
      Group group = fresh ? Group{.first_row = rows_, .rows = kNone} : groups_[best->second];
      const u32 room = sizes.size == 0 ? kNone : (capacity_ - group.tokens) / sizes.size;
      const u32 per_row = std::min({room, most_slots_ - group.slots, left, most_per_row});
      group.rows = std::min(group.rows, left / per_row);

      auto index = static_cast<u32>(groups_.size());
      if (fresh) {
        rows_ += group.rows;
      } else if (Group& rest = groups_[best->second]; rest.rows > group.rows) {
        rest.first_row += group.rows;
        rest.rows -= group.rows;
      } else {
        index = best->second;
        open_.erase(best);
      }
      placements_.push_back(
          {{group.slots, group.tokens, per_row, placed, sizes}, group.first_row, group.last});
      placed += group.rows * per_row;
      group.last = static_cast<u32>(placements_.size() - 1);
      group.slots += per_row;
      group.tokens += per_row * sizes.size;
      groups_.resize(std::max<std::size_t>(groups_.size(), index + 1));
      groups_[index] = group;
      if (group.slots < most_slots_ && !spread) open_.emplace(capacity_ - group.tokens, index);
    }
  }

  Packing finish() && {
    std::ranges::sort(groups_, {}, &Group::first_row);
    Packing packing{.rows = rows_};
    for (const Group& group : groups_) {
      const auto first = static_cast<u32>(packing.entries.size());
      for (u32 i = group.last; i != kNone; i = placements_[i].previous) {
        PatternEntry entry = placements_[i].entry;
        entry.first_index += (group.first_row - placements_[i].first_row) * entry.per_row;
        packing.entries.push_back(entry);
      }
      std::reverse(packing.entries.begin() + first, packing.entries.end());
      packing.patterns.push_back({group.first_row, first, static_cast<u32>(packing.entries.size()) - first,
                                  group.slots, group.tokens});
    }
    return packing;
  }

 private:
  struct Group {
    u32 first_row = 0;
    u32 rows = 0;
    u32 slots = 0;
    u32 tokens = 0;
    u32 last = kNone;  // Placement.
  };

  // Pieces of one size, added to a group. If the group is divided later, both halves point to this.
  struct Placement {
    PatternEntry entry;
    u32 first_row;
    u32 previous;
  };

  u32 capacity_;
  u32 most_slots_;
  u32 rows_ = 0;
  std::vector<Group> groups_;
  std::vector<Placement> placements_;
  std::set<std::pair<u32, u32>> open_;  // Free cells, and the group.
};

}  // namespace

Packing pack(const Histogram& histogram, u32 capacity, u32 most_slots) {
  Packer packer(capacity, most_slots);
  for (const SizeClass& sizes : std::views::reverse(histogram)) packer.place(sizes);
  return std::move(packer).finish();
}

}  // namespace snugbatch::detail
