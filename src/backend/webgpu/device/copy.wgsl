// Copies rows of bytes that need not be whole words. A thread takes one byte, and leaves its neighbours alone.

struct Arguments {
  bytes: u32,
  row_bytes: u32,
  source_start: u32,
  source_pitch: u32,
  destination_start: u32,
  destination_pitch: u32,
}

@group(0) @binding(0) var<uniform> arguments: Arguments;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> destination: array<atomic<u32>>;

@compute @workgroup_size(256)
fn fusile_copy(@builtin(global_invocation_id) thread: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
  let number = thread.y * grid.x * 256 + thread.x;
  if (number >= arguments.bytes) { return; }
  let row = number / arguments.row_bytes;
  let column = number % arguments.row_bytes;
  let read = arguments.source_start + row * arguments.source_pitch + column;
  let written = arguments.destination_start + row * arguments.destination_pitch + column;
  let byte = (source[read / 4] >> (read % 4 * 8)) & 0xff;
  atomicAnd(&destination[written / 4], ~(0xffu << (written % 4 * 8)));
  atomicOr(&destination[written / 4], byte << (written % 4 * 8));
}
