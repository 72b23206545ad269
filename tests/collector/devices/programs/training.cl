// Never executed. The first argument tells the virtual GPU how long to pretend.
kernel void forward(ulong run_for, global uint *data) { data[0] = run_for; }

// Its array needs scratch memory.
kernel void backward(ulong run_for, global uint *data) {
  volatile uint partial[60];
  partial[data[0]] = run_for;
  data[0] = partial[data[1]];
}

kernel void update(ulong run_for, global uint *data) { data[1] = run_for; }
