#include "core/framework/evaluate.h"

#include <any>
#include <memory>

#include "core/framework/weight_store.h"
#include "core/ops/constant_args.h"
#include "core/ops/registry.h"

namespace tenon {
namespace {

absl::Status Compute(const Provider& provider, const Model& model, const Node& node, const Op& op,
                     ConstantArgs& args) {
  // Packed inputs are read too, which keeps the kernel's own copy of them under the limit.
  for (int i = 0; i < args.inputs().size(); ++i) {
    if (!op.traits().shape_inputs.contains(i)) TENON_RETURN_IF_ERROR(args.ReadInput(i));
  }
  WeightStore weights;
  TENON_ASSIGN_OR_RETURN(const auto kernel, provider.MakeKernel({model, node, op, weights}));
  TENON_RETURN_IF_ERROR(weights.Fill());
  std::any params;
  PrepareContext prepare = {args.inputs(), args.outputs(), 1, params};
  TENON_RETURN_IF_ERROR(kernel->Prepare(prepare));
  TENON_ASSIGN_OR_RETURN(std::byte* const scratch, args.Allocate(prepare.scratch_bytes));
  ThreadPool threads;
  return kernel->Compute({args.inputs(), args.outputs(), &params, scratch, &threads});
}

}  // namespace

absl::StatusOr<std::vector<ConstantPtr>> EvaluateConstantNode(const Provider& provider,
                                                              const Model& model, const Node& node,
                                                              size_t max_bytes) {
  TENON_ASSIGN_OR_RETURN(const std::unique_ptr<Op> op, MakeOp(node));
  TENON_ASSIGN_OR_RETURN(ConstantArgs args, ConstantArgs::Infer(model, node, *op, max_bytes));
  const Args outputs = args.outputs();
  bool empty = true;
  for (int i = 0; i < outputs.size(); ++i) {
    TENON_RETURN_IF_ERROR(args.AllocateOutput(i));
    if (outputs.has(i) && outputs[i].size() > 0) empty = false;
  }
  if (!empty) TENON_RETURN_IF_ERROR(Compute(provider, model, node, *op, args));

  std::vector<ConstantPtr> results(outputs.size());
  for (int i = 0; i < outputs.size(); ++i) {
    if (!outputs.has(i)) continue;
    const std::byte* data = outputs[i].as<std::byte>();
    results[i] = std::make_shared<Constant>(outputs[i].type, outputs[i].shape,
                                            std::vector(data, data + outputs[i].byte_size()));
  }
  return results;
}

}  // namespace tenon
