// Never executed. The first argument tells the virtual GPU how long to pretend.
static float squared(float x) { return x * x; }

static float energy(global const float *field, uint i) {
  float here = squared(field[i]);
  float next = squared(field[i + 1] - field[i]);
  return here + 0.5f * next;
}

static __attribute__((noinline)) float damped(float x) { return x / (1.0f + squared(x)); }

kernel void relax(ulong run_for, global float *field) {
  uint i = __builtin_amdgcn_workitem_id_x();
  float sum = 0;
  for (uint step = 0; step < run_for; step++) sum += energy(field, i + step * 64);
  field[i] = sum;
}

kernel void smooth(ulong run_for, global float *field) {
  uint i = __builtin_amdgcn_workitem_id_x();
  field[i] = damped(energy(field, i)) + run_for;
}
