// The examples' lengths, where the host can read them.
#pragma once

#include "backend/backend.hpp"

namespace snugbatch::detail {

// An array of the runtime's device. Memory that is on the host already is not copied, and not owned.
template <class T>
Array<T> fetch_array(Runtime& runtime, const T* values, i64 count) {
  if (values == nullptr || count == 0) return {};
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): it is only read.
  const Buffer there(nullptr, const_cast<T*>(values), static_cast<std::size_t>(count) * sizeof(T));
  return {backend_for(runtime).fetch(runtime, there)};
}

class HostLengths {
 public:
  HostLengths(const Collator& collator, const PlanOptions& options, Runtime& home)
      : sequences_(collator.sources.sequences.stored()),
        drops_(options.overlong == Overlong::drop),
        cuts_(cuts_examples(options)) {
    const i64 examples = collator.corpus->size;
    sequences_.repeats.prefixes = storage_.keep(fetch_array(home, sequences_.repeats.prefixes, examples));
    for (Sequence& sequence : std::span(sequences_.each).first(sequences_.count)) {
      const TokenRanges there = sequence.ranges;
      sequence.ranges = TokenRanges::whole(storage_.keep(fetch_array(home, there.offsets, examples + 1)));
      if (!there.padded()) continue;
      sequence.ranges.begins = storage_.keep(fetch_array(home, there.begins, examples));
      sequence.ranges.ends = storage_.keep(fetch_array(home, there.ends, examples));
    }
  }

  [[nodiscard]] std::span<const Sequence> sequences() const {
    return std::span(sequences_.each).first(sequences_.count);
  }
  [[nodiscard]] u32 stored(u32 example, u32 sequence = 0) const {
    return static_cast<u32>(sequences_.each[sequence].ranges.length(example));
  }
  [[nodiscard]] u32 limit(u32 sequence = 0) const {
    return static_cast<u32>(sequences_.each[sequence].limit);
  }
  [[nodiscard]] Piece whole(u32 example) const { return {example, 0, stored(example)}; }

  [[nodiscard]] const Repeats& repeats() const { return sequences_.repeats; }
  [[nodiscard]] const Corruption& corruption() const { return sequences_.corruption; }

  // The range of the tokens that a planned piece has new. It may be a whole example, or have a gap.
  [[nodiscard]] Piece new_tokens(Piece piece) const {
    const u32 end = piece.skip + lesser(piece.length, stored(piece.example) - piece.skip);
    const u32 begin = piece.skip == 0 ? 0 : piece.skip + repeats().added(piece.example) - repeats().suffix;
    return {piece.example, begin, end - (end < stored(piece.example) ? repeats().suffix : 0) - begin};
  }

  // The inverse: a piece, of any length, that has these tokens new.
  [[nodiscard]] Piece with_repeats(Piece range) const {
    if (!repeats().any()) return range;
    const u32 end = range.skip + range.length;
    const u32 begin = range.skip == 0 ? 0 : range.skip - (repeats().added(range.example) - repeats().suffix);
    return {range.example, begin, end + (end < stored(range.example) ? repeats().suffix : 0) - begin};
  }

  // Of a piece whose length may include its gap.
  [[nodiscard]] u32 real_length(Piece piece, u32 sequence) const {
    return static_cast<u32>(sequences_.each[sequence].span(piece).length);
  }

  // Whether an example's tokens are all those of its one sequence.
  [[nodiscard]] bool keeps_every_token() const {
    return sequences_.count == 1 && (cuts_ || limit() == kMaxStoredLength);
  }

  // In these two, the piece has its exact length before truncation.
  [[nodiscard]] bool is_dropped(Piece piece) const {
    if (!drops_) return false;
    bool overlong = piece.length > limit();
    for (u32 i = 1; i < sequences_.count; ++i) overlong |= stored(piece.example, i) > limit(i);
    return overlong;
  }
  [[nodiscard]] i64 kept_tokens(Piece piece) const {
    i64 tokens = cuts_ ? piece.length : lesser(piece.length, limit());
    for (u32 i = 1; i < sequences_.count; ++i) tokens += lesser(stored(piece.example, i), limit(i));
    return tokens;
  }

 private:
  Sequences sequences_;
  bool drops_;
  bool cuts_;
  Storage storage_;
};

}  // namespace snugbatch::detail
