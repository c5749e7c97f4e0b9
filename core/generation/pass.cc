#include "core/generation/pass.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "absl/strings/match.h"
#include "core/common/dispatch.h"

namespace tenon {
namespace {

bool IsFloat(DataType type) {
  return Dispatch(FloatTypes(), type, []<typename T>() { return absl::OkStatus(); }).ok();
}

// Minus infinity becomes a float type's lowest value.
absl::Status Fill(const Tensor& tensor, absl::FunctionRef<double(int64_t)> value_at) {
  return Dispatch(AllTypes(), tensor.type, [&]<typename T>() {
    for (int64_t i = 0, size = tensor.size(); i < size; ++i) {
      const double value = value_at(i);
      if constexpr (std::is_integral_v<T>) {
        tensor.as<T>()[i] = static_cast<T>(value);
      } else {
        tensor.as<T>()[i] =
            value == -INFINITY ? hwy::LowestValue<T>() : hwy::ConvertScalarTo<T>(value);
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace

absl::Status PassInputs::Open(const Wiring& wiring) {
  vocabulary_ = wiring.vocabulary;
  for (const auto& [name, role] : folder_.roles) {
    const ValueInfo* const input = wiring.FindInput(name);
    if (role != Role::kIds || input == nullptr || !IsFloat(input->type.element)) continue;
    TENON_RETURN_IF_ERROR(OpenEmbeddings(*input));
  }
  return absl::OkStatus();
}

absl::Status PassInputs::OpenEmbeddings(const ValueInfo& input) {
  const std::string& file = folder_.embedding_file.native();
  if (file.empty()) {
    return absl::NotFoundError(absl::StrCat(folder_.place, ": \"", input.name,
                                            "\" takes embeddings, but there is no "
                                            "embeddings_bf16.bin beside the model"));
  }
  hidden_size_ = folder_.hidden_size;
  if (input.shape && !input.shape->empty()) {
    hidden_size_ = input.shape->back().size.value_or(hidden_size_);
  }
  const absl::StatusOr<ByteSource> source = ByteSource::Open(file);
  TENON_RETURN_IF_ERROR(At(file, source.status()));
  if (source->IsGitLfsPointer()) {
    return InvalidModel(file, ": this is a Git LFS pointer. Run `git lfs pull`.");
  }
  const size_t row_bytes = hidden_size_ * sizeof(BFloat16);
  if (row_bytes == 0 || source->size == 0 || source->size % row_bytes != 0) {
    return InvalidModel(file, ": its ", source->size, " bytes are not rows of bfloat16 with a ",
                        "hidden_size of ", hidden_size_);
  }
  vocabulary_ = static_cast<int64_t>(source->size / row_bytes);
  embeddings_ = *source;
  return absl::OkStatus();
}

Dims PassInputs::ShapeOf(Role role, const ValueInfo& input, const Pass& pass) const {
  const auto rank_or = [&](int usual) { return input.shape ? std::ssize(*input.shape) : usual; };
  const auto size_or = [&](int64_t axis, int64_t usual) {
    return input.shape ? (*input.shape)[axis].size.value_or(usual) : usual;
  };
  if (role == Role::kIds && IsFloat(input.type.element)) {
    if (rank_or(3) != 3) return {pass.width, hidden_size_};
    const bool batch_first =
        input.shape && (size_or(0, 0) == 1 || absl::StrContains((*input.shape)[0].name, "batch"));
    return batch_first ? Dims{1, pass.width, hidden_size_} : Dims{pass.width, 1, hidden_size_};
  }
  switch (role) {
    case Role::kIds:
    case Role::kPositions:
      if (rank_or(2) == 1) return {pass.width};
      if (rank_or(2) == 3) return {size_or(0, 1), pass.batch, pass.width};
      return {pass.batch, pass.width};
    case Role::kCachePositions:
      return {pass.width};
    case Role::kMask: {
      const int64_t columns = folder_.window.slides_cache ? folder_.context_length : pass.end();
      if (rank_or(2) == 4) return {pass.batch, 1, pass.width, size_or(3, columns)};
      return {pass.batch, rank_or(2) == 2 ? size_or(1, columns) : columns};
    }
    default:
      return Dims::Filled(rank_or(1), 1);
  }
}

absl::StatusOr<OrtValue> PassInputs::Make(Role role, const ValueInfo& input,
                                          const Pass& pass) const {
  TENON_ASSIGN_OR_RETURN(OrtValue value,
                         AllocateTensor(input.type.element, ShapeOf(role, input, pass)));
  const Tensor& tensor = TensorOf(value);
  const auto fill = [&] {
    const int64_t count = pass.batch * pass.width;
    switch (role) {
      case Role::kIds:
        if (IsFloat(tensor.type)) return Embed(pass, tensor);
        return Fill(tensor, [&](int64_t i) { return pass.ids[i % count]; });
      case Role::kPositions:
        return Fill(tensor, [&](int64_t i) { return pass.positions[i % count]; });
      case Role::kCachePositions:
        return Fill(tensor, [&](int64_t i) { return pass.counted + i; });
      case Role::kMask:
        return FillMask(pass, tensor);
      default:
        return Fill(tensor, [&](int64_t) { return Scalar(role, pass); });
    }
  };
  TENON_RETURN_IF_ERROR(fill());
  return value;
}

absl::Status PassInputs::Embed(const Pass& pass, const Tensor& rows) const {
  std::vector<BFloat16> row(hidden_size_);
  const std::span bytes = std::as_writable_bytes(std::span(row));
  Tensor target = Tensor::Dense(rows.type, {hidden_size_});
  for (int64_t i = 0; i < pass.width; ++i) {
    TENON_RETURN_IF_ERROR(
        At(folder_.embedding_file.native(), embeddings_.read(pass.ids[i] * bytes.size(), bytes)));
    target.data = rows.as<std::byte>() + i * target.byte_size();
    TENON_RETURN_IF_ERROR(Fill(target, [&](int64_t j) { return hwy::F32FromBF16(row[j]); }));
  }
  return absl::OkStatus();
}

absl::Status PassInputs::FillMask(const Pass& pass, const Tensor& mask) const {
  const int64_t columns = mask.shape.back();
  const int64_t queries = mask.rank() == 4 ? pass.width : 1;
  // A window's mask ends at the last slot, and any other starts at the first.
  const int64_t first_slot = folder_.window.size > 0 ? pass.end() - columns : 0;
  // No token attends to the padding after it. Showing that keeps each row of scores finite, and the
  // count of ones as GroupQueryAttention needs it.
  const int64_t shown_from =
      folder_.window.slides_cache ? pass.end() : pass.past + pass.leading_pads;
  const bool is_added = mask.rank() == 4 && IsFloat(mask.type);
  return Fill(mask, [&](int64_t i) -> double {
    const int64_t slot = first_slot + i % columns;
    const int64_t row = i / columns;
    const int64_t end = pass.end() - (queries - 1 - row % queries);
    const bool visible =
        slot >= 0 && slot < end && (slot >= shown_from || pass.real[row / queries][slot]);
    if (is_added) return visible ? 0 : -INFINITY;
    return visible ? 1 : 0;
  });
}

int64_t PassInputs::Scalar(Role role, const Pass& pass) const {
  const int64_t length = pass.counted + pass.width;
  switch (role) {
    case Role::kPastLength:
      return length - 1;
    case Role::kTotalLength:
      if (folder_.window.slides_cache) return pass.max_length;
      return folder_.window.size > 0 ? std::max(pass.max_length, length) : length;
    case Role::kUseCacheBranch:
      return pass.past > 0 ? 1 : 0;
    case Role::kLogitsToKeep:
      return 1 + pass.trailing_pads;
    case Role::kLogitsIndex:
      return -1 - pass.trailing_pads;
    default:
      return length;
  }
}

absl::StatusOr<OrtValue> LastLogits(const OrtValue& logits, const Pass& pass) {
  if (!logits.is_tensor() || !IsFloat(logits.type())) {
    return InvalidModel("logits must be a tensor of floats, not of ", logits.type());
  }
  const Tensor& all = TensorOf(logits);
  if (all.rank() == 0 || all.size() == 0 || all.size() % (pass.batch * all.shape.back()) != 0) {
    return InvalidModel("logits of shape ", all.shape, " do not suit a batch of ", pass.batch);
  }
  const int64_t vocabulary = all.shape.back();
  const int64_t positions = all.size() / (pass.batch * vocabulary);
  const int64_t position = std::max<int64_t>(positions - 1 - pass.trailing_pads, 0);
  TENON_ASSIGN_OR_RETURN(OrtValue last,
                         AllocateTensor(DataType::kFloat32, {pass.batch, vocabulary}));
  TENON_RETURN_IF_ERROR(Dispatch(FloatTypes(), all.type, [&]<typename T>() {
    for (int64_t row = 0; row < pass.batch; ++row) {
      const T* const from = all.as<T>() + (row * positions + position) * vocabulary;
      std::transform(from, from + vocabulary, TensorOf(last).as<float>() + row * vocabulary,
                     [](T x) { return hwy::ConvertScalarTo<float>(x); });
    }
    return absl::OkStatus();
  }));
  return last;
}

}  // namespace tenon
