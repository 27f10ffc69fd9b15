"""Kiln programs that several of the daemon's tests run."""

SAXPY = (
    "kernel saxpy(a: f32, x: [n]f32, y: mut [n]f32) { parallel i in 0..n { y[i] += a * x[i]; } }"
)

SAME = "kernel same<T>(x: [..s]T, y: out [..s]T) { parallel i in 0..s { y[i] = x[i]; } }"

GATHER = """kernel gather(x: [n]f32, at: [m]i32, y: out [m]f32) {
  parallel i in 0..m { y[i] = x[at[i]]; }
}"""

BUMP = "kernel bump(x: mut [n]i32) { parallel i in 0..n { x[i] += 1; } }\n"

REPEAT = BUMP + "graph repeat(x: mut [n]i32, times: index) { for t in 0..times { bump(x); } }"

# It says that it has started, and then goes on for ever, launching nothing.
SPIN = BUMP + "graph spin(x: mut [n]i32) { bump(x); emit x; while true {} }"

FLOOD = BUMP + "graph flood(x: mut [n]i32, times: index) { for t in 0..times { bump(x); emit x; } }"

# Its candidates differ a thousandfold in their work, and each leaves its own mark: x += WORK.
TUNED = """kernel tuned<const WORK in [3000, 2, 6000]>(x: mut [n]i32) {
  parallel i in 0..n {
    var noise = u32(i) | 1;
    for k in 0..WORK { noise = (noise * noise) ^ (noise >> 7); }
    x[i] += select(x[i] < 0, i32(noise), WORK);
  }
}
"""
