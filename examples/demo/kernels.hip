// Toy kernels with the roles and names of those in a transformer layer. Their results mean nothing.
// The virtual GPU executes no code: it reads from `Pretend` how long a kernel takes. A real GPU
// ignores that argument.
namespace llm {

struct Pretend {
  unsigned long long duration;
};

// Every kernel reads `in` and writes `out`, which hold one value per work-item.
__device__ unsigned item() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ unsigned items() { return gridDim.x * blockDim.x; }

template <class T>
__global__ void rms_norm(Pretend, const T* in, T* out) {
  __shared__ T squares[256];
  squares[threadIdx.x] = in[item()] * in[item()];
  __syncthreads();
  T sum = 1e-6f;
  for (T square : squares) sum += square;
  out[item()] = in[item()] * rsqrtf(sum / 256);
}

template <class T, int Depth>
__global__ void gemm(Pretend, const T* in, T* out) {
  T sum = 0;
  for (int k = 0; k < Depth; k++) sum += in[(item() + k) % items()] * in[k % items()];
  out[item()] = sum / Depth;
}

template <class T, int HeadSize>
__global__ void flash_attention(Pretend, const T* in, T* out) {
  T weights = 0, sum = 0;
  for (int key = 0; key < HeadSize; key++) {
    T weight = expf(in[item()] * in[key]);
    weights += weight;
    sum += weight * in[HeadSize + key];
  }
  out[item()] = sum / weights;
}

template <class T>
__global__ void silu_and_mul(Pretend, const T* in, T* out) {
  T gate = in[item()];
  out[item()] = gate / (1 + expf(-gate)) * in[items() - 1 - item()];
}

template <class T>
__global__ void store_kv_cache(Pretend, const T* in, T* out) {
  out[item()] = in[item()];
}

}  // namespace llm
