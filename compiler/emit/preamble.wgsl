struct Status {
  spent: atomic<u32>,
  faulted: atomic<u32>,
  stop: atomic<u32>,
  fault_site: u32,
  fault_tag: u32,
  print_words: atomic<u32>,
  fault_operands: array<u32, 4>,
  prints: array<vec2<u32>>,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> status: Status;

fn mul_hi(a: u32, b: u32) -> u32 {
  let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let carry = (a & 0xffffu) * (b >> 16u) + (middle & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (carry >> 16u);
}

fn fault(site: u32, operands: array<u32, 4>) {
  if (atomicLoad(&status.faulted) == 0u && atomicExchange(&status.faulted, 1u) == 0u) {
    status.fault_site = site + 1u;
    status.fault_tag = args.tag;
    status.fault_operands = operands;
    atomicStore(&status.stop, 1u);
  }
}

var<private> looks: u32;

// A thread's first look comes early, and costs nothing.
fn must_stop(site: u32, threads: u32) -> bool {
  if (atomicLoad(&status.stop) != 0u) { return true; }
  looks += 1u;
  if (looks == 1u) { return false; }
  if (looks - 1u <= args.thread_budget && atomicAdd(&status.spent, threads) < args.batch_budget) {
    return false;
  }
  fault(site, array<u32, 4>());
  return true;
}

// Gives the place for a record's values, or 0 if it does not fit.
fn begin_print(site: u32, values: u32, most: u32) -> u32 {
  let capacity = min(arrayLength(&status.prints), most);
  if (atomicLoad(&status.print_words) > capacity) { return 0u; }
  let at = atomicAdd(&status.print_words, values + 1u);
  if (at + values >= capacity) { return 0u; }
  status.prints[at] = vec2(site + 1u, args.tag);
  return at + 1u;
}
