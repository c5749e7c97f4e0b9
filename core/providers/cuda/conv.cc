#include "core/ops/conv.h"

#include <array>
#include <limits>
#include <memory>
#include <optional>

#include "core/framework/allocator.h"
#include "core/providers/cuda/copy.h"
#include "core/providers/cuda/epilogue.h"
#include "core/providers/cuda/libraries.h"
#include "core/providers/cuda/prepare.h"

namespace tenon::cuda {
namespace {

using CudnnDims = std::array<int, 2 + kMaxWindowRank>;

absl::StatusOr<CudnnDims> Narrow(const Dims& dims) {
  CudnnDims narrow = {};
  for (int i = 0; i < dims.size(); ++i) {
    if (dims[i] > std::numeric_limits<int>::max()) {
      return NotImplemented("cuDNN takes no size or stride of 2^31 or more, as in ", dims);
    }
    narrow[i] = static_cast<int>(dims[i]);
  }
  return narrow;
}

cudnnDataType_t CudnnType(DataType type) {
  if (type == DataType::kFloat16) return CUDNN_DATA_HALF;
  return type == DataType::kBFloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

// A convolution in the terms of cuDNN, which wants at least two spatial axes and pads both ends of
// each alike.
struct Problem {
  Problem(DataType element_type, const ConvGeometry& geometry)
      : type(element_type),
        groups(geometry.groups),
        x{geometry.batch, groups * geometry.channels},
        w{groups * geometry.filters, geometry.channels},
        y{geometry.batch, groups * geometry.filters},
        padded_x(x) {
    for (const WindowAxis& axis :
         std::span(geometry.window.axes).last(std::max(geometry.window.rank, 2))) {
      x.push_back(axis.input);
      w.push_back(axis.kernel);
      y.push_back(axis.output);
      strides.push_back(axis.stride);
      dilations.push_back(axis.dilation);
      // Unequal pads do no harm if the first, used at both ends, gives as many outputs.
      const int64_t slack =
          axis.input + axis.pad_begin - 1 - axis.InputAt(axis.output - 1, axis.kernel - 1);
      const bool alike = slack >= 0 && slack < axis.stride;
      pads.push_back(alike ? axis.pad_begin : 0);
      margins.push_back(alike ? 0 : axis.pad_begin);
      padded_x.push_back(alike ? axis.input : axis.pad_begin + axis.input + axis.pad_end);
    }
  }

  DataType type;
  int64_t groups;
  Dims x, w, y;
  Dims padded_x;  // X with the padding that cuDNN cannot supply.
  Dims margins;   // Where X starts within it, on each spatial axis.
  Dims pads, strides, dilations;
};

// The descriptors and the algorithm of one problem.
class CudnnConv {
 public:
  absl::Status Choose(cudnnHandle_t handle, const Problem& problem, bool use_tf32) {
    TENON_RETURN_IF_ERROR(Describe(problem, use_tf32));
    std::array<cudnnConvolutionFwdAlgoPerf_t, 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranking;
    int count = 0;
    TENON_CHECK_CUDA(cudnnGetConvolutionForwardAlgorithm_v7(
        handle, x_.get(), w_.get(), conv_.get(), y_.get(), ranking.size(), &count, ranking.data()));

    // Enough to put every operand into the tensor cores' layout, but not for an FFT of them.
    const int64_t elements = problem.padded_x.Product() + problem.w.Product() + problem.y.Product();
    const size_t limit = (size_t{1} << 20) + 2 * elements * (BitsPerElement(problem.type) / 8);
    for (const cudnnConvolutionFwdAlgoPerf_t& entry : std::span(ranking).first(count)) {
      if (entry.status != CUDNN_STATUS_SUCCESS || entry.determinism != CUDNN_DETERMINISTIC)
        continue;
      // The ranking mixes kinds of arithmetic, so its sizes may not be those of ours.
      const cudnnStatus_t supported = cudnnGetConvolutionForwardWorkspaceSize(
          handle, x_.get(), w_.get(), conv_.get(), y_.get(), entry.algo, &workspace_bytes_);
      if (supported != CUDNN_STATUS_SUCCESS || workspace_bytes_ > limit) continue;
      algorithm_ = entry.algo;
      return absl::OkStatus();
    }
    return NotImplemented("cuDNN has no algorithm for input ", problem.x, " and weights ",
                          problem.w, " within ", limit, " bytes of workspace");
  }

  size_t workspace_bytes() const { return workspace_bytes_; }

  absl::Status Launch(cudnnHandle_t handle, const void* x, const void* w, void* y, bool adds_to_y,
                      void* workspace) const {
    const float alpha = 1;
    const float beta = adds_to_y ? 1 : 0;  // At zero, Y is not read.
    TENON_CHECK_CUDA(cudnnConvolutionForward(handle, &alpha, x_.get(), x, w_.get(), w, conv_.get(),
                                             algorithm_, workspace, workspace_bytes_, &beta,
                                             y_.get(), y));
    return absl::OkStatus();
  }

 private:
  using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

  static absl::Status Describe(TensorDescriptor& tensor, DataType type, const Dims& shape) {
    if (!tensor) TENON_CHECK_CUDA(cudnnCreateTensorDescriptor(Into(tensor)));
    TENON_ASSIGN_OR_RETURN(const CudnnDims sizes, Narrow(shape));
    TENON_ASSIGN_OR_RETURN(const CudnnDims strides, Narrow(DenseStrides(shape)));
    TENON_CHECK_CUDA(cudnnSetTensorNdDescriptor(tensor.get(), CudnnType(type), shape.size(),
                                                sizes.data(), strides.data()));
    return absl::OkStatus();
  }

  absl::Status Describe(const Problem& problem, bool use_tf32) {
    TENON_RETURN_IF_ERROR(Describe(x_, problem.type, problem.padded_x));
    TENON_RETURN_IF_ERROR(Describe(y_, problem.type, problem.y));

    if (!w_) TENON_CHECK_CUDA(cudnnCreateFilterDescriptor(Into(w_)));
    TENON_ASSIGN_OR_RETURN(const CudnnDims filter, Narrow(problem.w));
    TENON_CHECK_CUDA(cudnnSetFilterNdDescriptor(
        w_.get(), CudnnType(problem.type), CUDNN_TENSOR_NCHW, problem.w.size(), filter.data()));

    if (!conv_) TENON_CHECK_CUDA(cudnnCreateConvolutionDescriptor(Into(conv_)));
    TENON_ASSIGN_OR_RETURN(const CudnnDims pads, Narrow(problem.pads));
    TENON_ASSIGN_OR_RETURN(const CudnnDims strides, Narrow(problem.strides));
    TENON_ASSIGN_OR_RETURN(const CudnnDims dilations, Narrow(problem.dilations));
    TENON_CHECK_CUDA(cudnnSetConvolutionNdDescriptor(conv_.get(), problem.pads.size(), pads.data(),
                                                     strides.data(), dilations.data(),
                                                     CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    TENON_CHECK_CUDA(cudnnSetConvolutionGroupCount(conv_.get(), static_cast<int>(problem.groups)));
    // For float, the default lets cuDNN use TF32 and only FMA forbids it.
    const cudnnMathType_t float_math = use_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    TENON_CHECK_CUDA(cudnnSetConvolutionMathType(
        conv_.get(), problem.type == DataType::kFloat32 ? float_math : CUDNN_TENSOR_OP_MATH));
    return absl::OkStatus();
  }

  TensorDescriptor x_;
  TensorDescriptor y_;
  Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> w_;
  Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> conv_;
  cudnnConvolutionFwdAlgo_t algorithm_ = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
  size_t workspace_bytes_ = 0;
};

class ConvKernel final : public Kernel {
 public:
  ConvKernel(const ConvOp& op, const Libraries& libraries) : op_(op), libraries_(libraries) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(const ConvGeometry geometry, op_.Geometry(context.inputs));
    const Problem problem(context.outputs[0].type, geometry);
    Params& params = context.params<Params>();
    const Dims planes = {problem.y[0], problem.y[1], geometry.window.output_size()};
    params.epilogue = {.type = problem.type,
                       .walk = MakeWalk(planes, DenseStrides(planes), Dims{0, 1, 0}),
                       .adds = context.inputs.has(2),
                       .activation = UnaryOf(op_.activation())};
    if (context.inputs[0].size() == 0) return absl::OkStatus();

    TENON_RETURN_IF_ERROR(PreparePadding(problem, params));
    TENON_RETURN_IF_ERROR(OnDevice(libraries_.options.device_id, [&] {
      const std::scoped_lock lock(libraries_.cudnn_mutex);
      TENON_ASSIGN_OR_RETURN(cudnnHandle_t handle, libraries_.cudnn.Get());
      return params.conv->Choose(handle, problem, libraries_.options.use_tf32);
    }));
    context.scratch_bytes = params.padded_bytes + params.conv->workspace_bytes();
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    cudaStream_t stream = StreamOf(context).stream;
    const Tensor& y = context.outputs[0];
    const void* residual = DataOrNull(context.inputs, kResidual);
    if (residual != nullptr && residual != y.data) {
      TENON_CHECK_CUDA(cudaMemcpyAsync(y.data, residual, y.byte_size(), cudaMemcpyDefault, stream));
    }
    if (context.inputs[0].size() > 0) {
      TENON_RETURN_IF_ERROR(Convolve(context, params));
    } else if (residual == nullptr) {
      TENON_CHECK_CUDA(cudaMemsetAsync(y.data, 0, y.byte_size(), stream));
    }
    TENON_CHECK_CUDA(
        LaunchEpilogue(stream, params.epilogue, y.data, DataOrNull(context.inputs, 2)));
    return absl::OkStatus();
  }

 private:
  static constexpr int kResidual = 3;

  // Scratch holds the padded input, if there is one, and then the workspace.
  struct Params {
    std::shared_ptr<CudnnConv> conv = std::make_shared<CudnnConv>();  // std::any wants to copy.
    size_t padded_bytes = 0;
    size_t interior_offset = 0;
    CopyPlan into_interior;
    Epilogue epilogue;
  };

  static absl::Status PreparePadding(const Problem& problem, Params& params) {
    params.padded_bytes = 0;
    if (problem.padded_x == problem.x) return absl::OkStatus();
    TENON_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(problem.type, problem.padded_x));
    params.padded_bytes = RoundUp(bytes, kDeviceAlignment);
    const Tensor interior = {problem.type, problem.x, DenseStrides(problem.padded_x)};
    params.into_interior = PlanCopy(interior, Tensor::Dense(problem.type, problem.x));
    params.interior_offset = 0;
    for (int i = 0; i < problem.margins.size(); ++i) {
      params.interior_offset +=
          problem.margins[i] * interior.strides[2 + i] * interior.element_bytes();
    }
    return absl::OkStatus();
  }

  static absl::Status Convolve(const ComputeContext& context, const Params& params) {
    LibraryStream& lane = LibraryStream::Of(context);
    const void* x = context.inputs[0].data;
    if (params.padded_bytes > 0) {
      TENON_CHECK_CUDA(cudaMemsetAsync(context.scratch, 0, params.padded_bytes, lane.stream));
      TENON_CHECK_CUDA(LaunchCopy(lane.stream, params.into_interior,
                                  context.scratch + params.interior_offset, x));
      x = context.scratch;
    }
    TENON_ASSIGN_OR_RETURN(cudnnHandle_t handle, lane.cudnn.Get(lane.stream));
    return params.conv->Launch(handle, x, context.inputs[1].data, context.outputs[0].data,
                               context.inputs.has(kResidual),
                               context.scratch + params.padded_bytes);
  }

  const ConvOp& op_;
  const Libraries& libraries_;
};

KernelOr MakeConv(const KernelInfo& info, const Libraries& libraries) {
  if (!IsFloat(info.input_type(0))) return NoKernelFor(info.input_type(0));
  return NewKernel<ConvKernel>(info.op_as<ConvOp>(), libraries);
}

}  // namespace

std::span<const LibraryKernelRow> ConvKernels() {
  static constexpr LibraryKernelRow kRows[] = {
      {"Conv", MakeConv},
      {"tenon.FusedConv", MakeConv},
  };
  return kRows;
}

}  // namespace tenon::cuda
