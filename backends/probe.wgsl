// As probe.comp.
struct Arguments {
  header: array<vec4<u32>, 2>,
  offset: vec2<u32>,
  trips: u32,
}

@group(0) @binding(0) var<uniform> arguments: Arguments;
@group(0) @binding(2) var<storage, read_write> result: array<u32>;

@compute @workgroup_size(1)
fn main() {
  var count = 0u;
  var state = arguments.trips;
  for (var i = 0u; i < arguments.trips; i++) {
    state = (state ^ (state >> 7u)) * 2654435761u + 1u;
    if state != 0u { count++; }
  }
  result[0] = count;
  result[1] = state;
}
