// Divides an epoch's draw into *laps*. Examples are shuffled, grouped and packed only within a lap, and a
// source begins a new pass only where a lap begins. So no example comes again before all of its source have
// come.
//
//     source a, 2.5 passes   [a a a a|a a a a|a a]
//     source b, 0.5 passes   [b b    |b b    |b  ]
//
// Every lap has the sources in the epoch's proportions.
#pragma once

#include "mix/piece_list.hpp"
#include "mix/walk.hpp"

namespace snugbatch::detail {

PieceList list_in_laps(const Draw& draw, const HostLengths& lengths, const PlanOptions& options, u64 key);

}  // namespace snugbatch::detail
