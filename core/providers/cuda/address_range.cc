// On the driver's virtual memory management, which the runtime does not wrap. A mapping can be
// undone only as a whole, so each page is an allocation of its own.

#include "core/providers/cuda/address_range.h"

#include <cuda.h>

#include <bit>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/providers/cuda/runtime.h"

namespace tenon::cuda {
namespace {

// Looked up, since linking with the driver would keep the provider from loading without one.
struct Driver {
  absl::Status Load() {
    TENON_RETURN_IF_ERROR(Find("cuGetErrorString", error_string));
    TENON_RETURN_IF_ERROR(Find("cuMemGetAllocationGranularity", granularity));
    TENON_RETURN_IF_ERROR(Find("cuMemAddressReserve", reserve));
    TENON_RETURN_IF_ERROR(Find("cuMemAddressFree", unreserve));
    TENON_RETURN_IF_ERROR(Find("cuMemCreate", create));
    TENON_RETURN_IF_ERROR(Find("cuMemRelease", release));
    TENON_RETURN_IF_ERROR(Find("cuMemMap", map));
    TENON_RETURN_IF_ERROR(Find("cuMemUnmap", unmap));
    return Find("cuMemSetAccess", set_access);
  }

  absl::Status Check(CUresult result, std::string_view what) const {
    if (result == CUDA_SUCCESS) return absl::OkStatus();
    const char* cause = nullptr;
    if (error_string(result, &cause) != CUDA_SUCCESS) cause = "an unknown error";
    return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kInternal,
            absl::StrCat("cannot ", what, " on the GPU: ", cause)};
  }

  decltype(&cuGetErrorString) error_string = nullptr;
  decltype(&cuMemGetAllocationGranularity) granularity = nullptr;
  decltype(&cuMemAddressReserve) reserve = nullptr;
  decltype(&cuMemAddressFree) unreserve = nullptr;
  decltype(&cuMemCreate) create = nullptr;
  decltype(&cuMemRelease) release = nullptr;
  decltype(&cuMemMap) map = nullptr;
  decltype(&cuMemUnmap) unmap = nullptr;
  decltype(&cuMemSetAccess) set_access = nullptr;

 private:
  template <typename Function>
  static absl::Status Find(const char* name, Function& function) {
    void* address = nullptr;
    TENON_CHECK_CUDA(
        cudaGetDriverEntryPointByVersion(name, &address, CUDA_VERSION, cudaEnableDefault));
    function = reinterpret_cast<Function>(address);
    if (address != nullptr) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat("the NVIDIA driver lacks ", name));
  }
};

class CudaAddressRange final : public AddressRange {
 public:
  explicit CudaAddressRange(int device_id) : device_id_(device_id) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = device_id;
  }
  CudaAddressRange(const CudaAddressRange&) = delete;

  ~CudaAddressRange() override {
    Release(0, bytes_);
    Undo([&] { Vacate(base_, bytes_, pages_.end()); });
  }

  absl::Status Open() {
    TENON_RETURN_IF_ERROR(driver_.Load());
    return driver_.Check(
        driver_.granularity(&page_bytes_, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "page memory");
  }

  size_t page_bytes() const override { return page_bytes_; }
  std::byte* base() const override { return std::bit_cast<std::byte*>(base_); }

  absl::Status Grow(size_t bytes) override {
    if (bytes <= bytes_) return absl::OkStatus();
    return OnDevice(device_id_, [&] {
      CUdeviceptr base = 0;
      TENON_RETURN_IF_ERROR(driver_.Check(driver_.reserve(&base, bytes, 0, 0, 0),
                                          "reserve addresses for the state's capacity"));
      auto page = pages_.begin();
      // The range that is left over: the new one if this fails, and else the old.
      const absl::Cleanup vacate = [&] { Undo([&] { Vacate(base, bytes, page); }); };
      for (; page != pages_.end(); ++page) {
        TENON_RETURN_IF_ERROR(Map(base + page->first, page->second));
      }
      std::swap(base, base_);
      std::swap(bytes, bytes_);
      return absl::OkStatus();
    });
  }

  absl::Status Commit(size_t begin, size_t end) override {
    return OnDevice(device_id_, [&] {
      for (size_t offset = begin; offset < end; offset += page_bytes_) {
        const auto [page, added] = pages_.try_emplace(offset);
        if (!added) continue;
        const absl::Status status = Create(base_ + offset, page->second);
        if (!status.ok()) pages_.erase(page);
        TENON_RETURN_IF_ERROR(status);
      }
      return absl::OkStatus();
    });
  }

  void Release(size_t begin, size_t end) override {
    const auto first = pages_.lower_bound(begin);
    const auto last = pages_.lower_bound(end);
    if (first == last) return;
    Undo([&] {
      for (auto page = first; page != last; ++page) {
        driver_.unmap(base_ + page->first, page_bytes_);
        driver_.release(page->second);
      }
    });
    pages_.erase(first, last);
  }

 private:
  using Page = CUmemGenericAllocationHandle;
  using Pages = std::map<size_t, Page>;  // By offset.

  absl::Status Create(CUdeviceptr address, Page& page) const {
    TENON_RETURN_IF_ERROR(
        driver_.Check(driver_.create(&page, page_bytes_, &properties_, 0), "allocate a page"));
    absl::Status status = Map(address, page);
    if (!status.ok()) Undo([&] { driver_.release(page); });
    return status;
  }

  absl::Status Map(CUdeviceptr address, Page page) const {
    TENON_RETURN_IF_ERROR(
        driver_.Check(driver_.map(address, page_bytes_, 0, page, 0), "map a page"));
    const CUmemAccessDesc access = {properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    absl::Status status =
        driver_.Check(driver_.set_access(address, page_bytes_, &access, 1), "open a page");
    if (!status.ok()) Undo([&] { driver_.unmap(address, page_bytes_); });
    return status;
  }

  // Gives up a range in which the pages before `end` are mapped.
  void Vacate(CUdeviceptr base, size_t bytes, Pages::const_iterator end) const {
    for (auto page = pages_.begin(); page != end; ++page) {
      driver_.unmap(base + page->first, page_bytes_);
    }
    if (bytes > 0) driver_.unreserve(base, bytes);
  }

  // For calls that release, as Destroyer makes them.
  void Undo(absl::FunctionRef<void()> calls) const {
    OnDevice(device_id_, [&] {
      const std::scoped_lock lock(CaptureLock());
      calls();
      return absl::OkStatus();
    }).IgnoreError();
  }

  int device_id_;
  Driver driver_;
  CUmemAllocationProp properties_ = {};
  size_t page_bytes_ = 0;
  CUdeviceptr base_ = 0;
  size_t bytes_ = 0;
  Pages pages_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<AddressRange>> MakeCudaAddressRange(int device_id) {
  auto range = std::make_unique<CudaAddressRange>(device_id);
  TENON_RETURN_IF_ERROR(OnDevice(device_id, [&] { return range->Open(); }));
  return range;
}

}  // namespace tenon::cuda
