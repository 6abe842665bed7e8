// PyTorch's CPU build refuses any tensor that says it is on a GPU. Preloaded, this library
// answers the two questions that it asks first: is there a CUDA device, and which is current?
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace at {

struct OneGpu : c10::impl::NoOpDeviceGuardImpl<kCUDA> {
  Device getDevice() const override { return {kCUDA, 0}; }
  Device exchangeDevice(Device) const override { return getDevice(); }
  Stream getStream(Device) const noexcept override { return Stream(Stream::DEFAULT, {kCUDA, 0}); }
};
static c10::impl::DeviceGuardImplRegistrar guard(kCUDA, new OneGpu);

struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return 1; }
  DeviceIndex getCurrentDevice() const override { return 0; }
};
REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at
