// Where threads wait for each other: in a warp, a block or a cluster, or at an mbarrier.
#pragma once

#include "grid.h"
#include "ptx.h"

namespace emulator {

using Meeting = std::function<void(const Lanes&)>;

/// Waits for the lanes of `mask` that have not ended. The last to come calls `meeting`.
void meet_warp(u32 mask, const Meeting& meeting);
/// An instruction that `meeting` does for the whole warp.
Action with_whole_warp(Meeting meeting);

/// A thread that has ended counts as having arrived everywhere.
void leave_barriers(Thread& thread);

/// `land` is called only once all threads wait, and one of them at the mbarrier. That then counts `bytes` as come.
void start_transfer(u32 mbarrier, u32 bytes, std::function<void()> land);
void land_awaited_copies();
/// Returns whether any transfer was still under way.
bool forget_mbarriers();

}  // namespace emulator
