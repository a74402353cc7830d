// The steps of greedy non-maximum suppression. The boxes of each row are in the order of their scores, and are settled
// a block at a time: first against the boxes that were kept before it, and then among themselves until nothing changes.
// Each round there settles at least one more box, and seldom are more than a few needed.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// Large enough to hide the launches of a round, and small enough that a round is little work.
inline constexpr i64 kSuppressionBlock = 256;

/// [4, boxes…]: the least coordinate on two axes, and the greatest. `boxes` has four numbers in its last axis: two
/// opposite corners, or a centre and the sizes.
Value corners_of(Value boxes, bool are_centred);

/// bool [rows, a, b]: whether the intersection of two boxes is more than `threshold` of their union. The corners are
/// [4, rows, a] and [4, rows, b].
Value overlaps(Value first, Value second, Value threshold);

/// bool [rows, b]: which of `candidates` overlap no box that `kept`, [rows, a], marks.
Value survivors(Value candidates, Value kept, Value overlapping);

}  // namespace fusile::ops
