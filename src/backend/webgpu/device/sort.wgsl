// A bitonic network over `sorted_keys` and `sorted_positions`, which the kernel declares.

// Sorts `count` elements in rows of `length`, both powers of two. Of equal keys, the lower position comes first.
fn sort_rows(thread: i32, count: i32, length: i32) {
  for (var run = 2; run <= length; run *= 2) {
    for (var distance = run / 2; distance > 0; distance /= 2) {
      workgroupBarrier();
      for (var pair = thread; pair < count / 2; pair += 256) {
        let low = 2 * pair - (pair & (distance - 1));
        // The first step of a merge goes backwards through the upper half, so that every comparison ascends.
        let high = select(low + distance, low ^ (run - 1), 2 * distance == run);
        let keys = vec2(sorted_keys[low], sorted_keys[high]);
        let positions = vec2(sorted_positions[low], sorted_positions[high]);
        if (keys.x > keys.y || (keys.x == keys.y && positions.x > positions.y)) {
          sorted_keys[low] = keys.y;
          sorted_keys[high] = keys.x;
          sorted_positions[low] = positions.y;
          sorted_positions[high] = positions.x;
        }
      }
    }
  }
  workgroupBarrier();
}
