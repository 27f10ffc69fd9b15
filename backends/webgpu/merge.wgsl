// WebGPU copies only whole words. This writes some of the bytes of one.
struct Arguments {
  header: array<vec4<u32>, 2>,
  offset: vec2<u32>,
  value: u32,
  mask: u32,
}

@group(0) @binding(0) var<uniform> arguments: Arguments;
@group(0) @binding(2) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(1)
fn main() {
  let at = arguments.offset.x / 4u;
  words[at] = (words[at] & ~arguments.mask) | (arguments.value & arguments.mask);
}
