#pragma once

namespace fusile {

/// How many threads can really run at once: the processors in the affinity mask, within the control group's quota.
int usable_processors();

}  // namespace fusile
