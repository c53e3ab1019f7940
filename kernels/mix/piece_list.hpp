// An epoch's pieces as a list on the host. A mix draws one for each epoch, and a resize leaves one.
#pragma once

#include <optional>
#include <vector>

#include "mix/host_lengths.hpp"

namespace snugbatch::detail {

// An example that was dropped for its length, and where it would have come.
struct OverlongExample {
  u32 example = 0;
  u32 lap = 0;
  u32 pieces_before = 0;
};

struct PieceList {
  std::vector<u32> examples{};
  std::vector<u32> skips{};     // Empty unless examples are cut.
  std::vector<u32> lengths{};   // After truncation and with their gaps, sequence after sequence.
  std::vector<u32> stored{};    // As in `Pieces`.
  std::vector<u32> lap_ends{};  // Rising strictly.
  std::vector<OverlongExample> overlong{};
  Totals totals{};  // Without the counts that would have to read values.

  [[nodiscard]] u32 size() const { return static_cast<u32>(examples.size()); }
};

// Applies `max_length` to ranges of examples, as `select_pieces` does to whole ones.
class PieceLister {
 public:
  PieceLister(const HostLengths& lengths, const PlanOptions& options, std::size_t expected);

  // The range has its exact length. If it goes on from the last one, the two are joined.
  void add(Piece range) {
    if (!cuts_) {
      add_whole(range);
    } else if (open_ && range.skip > 0 && open_->example == range.example &&
               open_->skip + open_->length == range.skip) {
      open_->length += range.length;
    } else {
      add_parts();
      open_ = range;
    }
  }

  // The same for many. `skips` is empty unless a mix draws parts of examples.
  void add(std::span<const u32> examples, std::span<const u32> skips, std::span<const u32> lengths);

  void end_lap();
  PieceList finish() &&;

 private:
  void add_whole(Piece range) {
    ++list_.totals.examples;
    list_.totals.tokens += range.length;
    if (lengths_->is_dropped(range)) {
      list_.overlong.push_back({range.example, static_cast<u32>(list_.lap_ends.size()), list_.size()});
      return;
    }
    const u32 length = lesser(range.length, lengths_->limit());
    list_.totals.truncated_tokens += range.length - length;
    list_.examples.push_back(range.example);
    list_.lengths.push_back(length);
  }

  void add_parts();
  void add_sequence(u32 sequence);
  void corrupt();

  const HostLengths* lengths_;
  bool cuts_;
  u32 multiple_;
  std::optional<Piece> open_;
  PieceList list_;
};

// Throws std::invalid_argument if an epoch would have more pieces than the limit.
void check_piece_count(u128 pieces);

}  // namespace snugbatch::detail
