"""Holds Fusile's declarations of other libraries to their own headers, which the wheels of wgpu and PyTorch bring."""

import importlib.util
import re
import subprocess
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "src"

# Whether two functions are called alike. A pointer may stand for a 64-bit integer or for a pointer to anything.
PRELUDE = """
#define __CUDA_API_VERSION_INTERNAL  // cuda.h then declares every version of a function under its symbol's name.
#include <cstddef>
#include <type_traits>
template <class T> constexpr int size_of() { if constexpr (requires { sizeof(T); }) return sizeof(T); else return 0; }
template <class A, class B> constexpr bool alike() {
  if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
    using To = std::remove_pointer_t<A>;
    using TheirTo = std::remove_pointer_t<B>;
    return size_of<To>() == size_of<TheirTo>() || size_of<To>() == 0 || size_of<TheirTo>() == 0;
  }
  return size_of<A>() == size_of<B>() && std::is_floating_point_v<A> == std::is_floating_point_v<B>;
}
template <class R, class... A, class S, class... B> constexpr bool alike(R (*)(A...), S (*)(B...)) {
  return (alike<R, S>() && ... && alike<A, B>());
}
"""


def folder_of(package):
    return Path(importlib.util.find_spec(package).submodule_search_locations[0])


def constants(ours, theirs, pairs):
    """`A=B` holds our A to their B, in the place of "{}" and behind their prefix. `A` alone is short for `A=A`."""
    names = (pair.split("=") for pair in pairs.split())
    return [f"long({ours.format(name[0])}) == long({theirs}{name[-1]})" for name in names]


def layout(ours, theirs, pairs=""):
    names = (pair.split("=") for pair in pairs.split())
    offsets = [f"offsetof({ours}, {name[0]}) == offsetof({theirs}, {name[-1]})" for name in names]
    return [f"sizeof({ours}) == sizeof({theirs})", f"alignof({ours}) <= alignof({theirs})", *offsets]


def functions(loader, table, but=()):
    """Of each member of `table` that the source file `loader` looks up."""
    text = (SOURCES / loader).read_text()
    found = re.findall(r'(?:\(\*|Setter )(\w+)[^;]*=\s+library_?\.find\("(\w+)"\)', text)
    assert len(found) == text.count(".find(") > 0
    members = {name: f"std::declval<{table}>().{field}" for field, name in found if name not in but}
    return [f"alike(decltype({member})(), decltype(&{name})())" for name, member in members.items()]


def check(headers, namespace, folders, *facts):
    code = PRELUDE + "".join(f'#include "{header}"\n' for header in headers) + f"namespace {namespace} {{\n"
    code += "".join(f'static_assert({fact}, "{fact}");\n' for some in facts for fact in some) + "}"
    command = ["c++", "-std=c++20", "-fsyntax-only", "-fno-access-control", "-w", "-xc++", "-"]
    command += [f"-I{folder}" for folder in [SOURCES, ROOT / "include", *folders]]
    result = subprocess.run(command, input=code, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def check_cuda(headers, *facts):
    # NVIDIA's headers include some of the compiler's, which only Triton brings.
    folders = [*folder_of("nvidia").glob("*/include"), folder_of("triton") / "backends/nvidia/include"]
    check(headers, "fusile::cuda", folders, *facts)


def test_the_cuda_driver_and_nvrtc():
    integers = ["UInt8", "UInt16", "UInt32", "UInt64", "Int32", "Int64"]
    check_cuda(
        ["cuda.h", "nvrtc.h", "backend/cuda/host/nvrtc.h", "backend/cuda/host/tensor_map.cpp"],
        functions("backend/cuda/host/driver.h", "Driver"),
        functions("backend/cuda/host/nvrtc.h", "Nvrtc"),
        constants("Status::{}", "CUDA_", "Success=SUCCESS OutOfMemory=ERROR_OUT_OF_MEMORY"),
        constants(
            "DeviceAttribute::{}",
            "CU_DEVICE_ATTRIBUTE_",
            """ClockKilohertz=CLOCK_RATE Multiprocessors=MULTIPROCESSOR_COUNT MemoryClockKilohertz=MEMORY_CLOCK_RATE
            MemoryBusBits=GLOBAL_MEMORY_BUS_WIDTH L2Bytes=L2_CACHE_SIZE CapabilityMajor=COMPUTE_CAPABILITY_MAJOR
            CapabilityMinor=COMPUTE_CAPABILITY_MINOR SharedBytesPerBlock=MAX_SHARED_MEMORY_PER_BLOCK_OPTIN""",
        ),
        constants(
            "{}",
            "CU_",
            """FunctionAttribute::MaxDynamicSharedBytes=FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            FunctionAttribute::SharedCarveOutPercent=FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
            StreamFlags::NonBlocking=STREAM_NON_BLOCKING EventFlags::DisableTiming=EVENT_DISABLE_TIMING
            HostMemoryFlags::PortableAndMapped=MEMHOSTALLOC_PORTABLE|CU_MEMHOSTALLOC_DEVICEMAP
            CaptureMode::Relaxed=STREAM_CAPTURE_MODE_RELAXED DependencyFlags::Set=STREAM_SET_CAPTURE_DEPENDENCIES
            CaptureStatus::None=STREAM_CAPTURE_STATUS_NONE CaptureStatus::Active=STREAM_CAPTURE_STATUS_ACTIVE
            UserObjectFlags::NoDestructorSync=USER_OBJECT_NO_DESTRUCTOR_SYNC RetainFlags::Move=GRAPH_USER_OBJECT_MOVE
            LaunchAttribute::Id::ClusterDimension=LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            LaunchAttribute::Id::ProgrammaticStreamSerialization=LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION""",
        ),
        constants(
            "{}",
            "CU_TENSOR_MAP_",
            """kNoInterleave=INTERLEAVE_NONE kPromoteTo128Bytes=L2_PROMOTION_L2_128B kFillWithZeros=FLOAT_OOB_FILL_NONE
            swizzle_of(0)=SWIZZLE_NONE swizzle_of(32)=SWIZZLE_32B swizzle_of(64)=SWIZZLE_64B
            swizzle_of(128)=SWIZZLE_128B""",
        ),
        [
            f"element_type_of(DType::{name}) == CU_TENSOR_MAP_DATA_TYPE_{name.upper()}"
            for name in [*integers, "Float16", "BFloat16", "Float64"]
        ],
        ["element_type_of(DType::Float32) == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32"],
        layout("EncodedTensorMap", "CUtensorMap"),
        layout("LaunchAttribute", "CUlaunchAttribute", "id value"),
        layout(
            "LaunchConfig",
            "CUlaunchConfig",
            """grid=gridDimX block=blockDimX shared_bytes=sharedMemBytes stream=hStream attributes=attrs
            attribute_count=numAttrs""",
        ),
        layout(
            "KernelNodeParameters",
            "CUDA_KERNEL_NODE_PARAMS_v2",
            "function=func grid=gridDimX block=blockDimX shared_bytes=sharedMemBytes arguments=kernelParams",
        ),
    )


def test_cublaslt():
    check_cuda(
        ["cublasLt.h", "backend/cuda/library/cublaslt.cpp"],
        functions("backend/cuda/library/cublaslt.cpp", "Api"),
        constants("code_of(DType::{})", "CUDA_R_", "Float16=16F BFloat16=16BF Float32=32F Float64=64F"),
        constants("Compute{}", "CUBLAS_COMPUTE_", "Float32=32F Float64=64F Tf32=32F_FAST_TF32"),
        constants("Batch{}", "CUBLASLT_MATRIX_LAYOUT_", "Count=BATCH_COUNT Stride=STRIDED_BATCH_OFFSET"),
        constants("Transpose{}", "CUBLASLT_MATMUL_DESC_TRANS", "A B"),
        constants("Align{}", "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_", "A=A_BYTES B=B_BYTES C=C_BYTES D=D_BYTES"),
        constants(
            "{}", "CUBLASLT_MATMUL_PREF_", "WorkspaceBytes=MAX_WORKSPACE_BYTES ReductionSchemes=REDUCTION_SCHEME_MASK"
        ),
        constants("{}", "CUBLAS", "kReduceInComputeType=LT_REDUCTION_SCHEME_COMPUTE_TYPE 0=_OP_N 1=_OP_T"),
        layout(
            "Suggestion", "cublasLtMatmulHeuristicResult_t", "algorithm=algo workspace_bytes=workspaceSize status=state"
        ),
    )


def test_cudnn():
    check_cuda(
        ["cudnn.h", "backend/cuda/library/cudnn.cpp"],
        functions("backend/cuda/library/cudnn.cpp", "Api"),
        constants("code_of(DType::{})", "CUDNN_DATA_", "Float16=HALF BFloat16=BFLOAT16 Float32=FLOAT Float64=DOUBLE"),
        constants(
            "{}",
            "CUDNN_",
            """kChannelsLast=TENSOR_NHWC kCrossCorrelation=CROSS_CORRELATION TensorCores=TENSOR_OP_MATH
            MultiplyAdds=FMA_MATH kImplicitProduct=CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM""",
        ),
    )


def test_dlpack():
    folders = [folder_of("torch") / "include", folder_of("nanobind") / "include", sysconfig.get_path("include")]
    check(
        [ROOT / "python/bindings/dlpack.cpp", "ATen/dlpack.h"],
        "fusile::python",
        folders,
        constants("{}", "DLPACK_", "kMajorVersion=MAJOR_VERSION kReadOnly=FLAG_BITMASK_READ_ONLY"),
        layout(
            "VersionedTensor",
            "DLManagedTensorVersioned",
            "major=version.major minor=version.minor manager=manager_ctx deleter flags tensor=dl_tensor",
        ),
        layout(
            "ExchangeApi",
            "DLPackExchangeAPI",
            "major=header.version.major describe=dltensor_from_py_object_no_sync current_stream=current_work_stream",
        ),
        ["alike(ExchangeApi{}.describe, DLPackDLTensorFromPyObjectNoSync())"],
        ["alike(ExchangeApi{}.current_stream, DLPackCurrentWorkStream())"],
    )


# By Fusile's structure: the library's, and the fields that Fusile uses.
WEBGPU_STRUCTURES = {
    "Text": "StringView data length",
    "Extension": "ChainedStruct next type=sType",
    "InstanceExtras": "InstanceExtras apis=backends",
    "InstanceDescriptor": "InstanceDescriptor",
    "AdapterInfo": """AdapterInfo device driver=description api=backendType type=adapterType
        smallest_subgroup=subgroupMinSize""",
    "Limits": """Limits storage_buffers=maxStorageBuffersPerShaderStage buffer_bytes=maxBufferSize
        storage_binding_bytes=maxStorageBufferBindingSize workgroup_bytes=maxComputeWorkgroupStorageSize
        uniform_alignment=minUniformBufferOffsetAlignment storage_alignment=minStorageBufferOffsetAlignment
        workgroup_threads=maxComputeInvocationsPerWorkgroup workgroups_along_axis=maxComputeWorkgroupsPerDimension
        immediate_bytes=maxImmediateSize""",
    "DeviceDescriptor": """DeviceDescriptor feature_count=requiredFeatureCount features=requiredFeatures
        limits=requiredLimits on_loss=deviceLostCallbackInfo on_error=uncapturedErrorCallbackInfo""",
    "Callback<int>": "BufferMapCallbackInfo mode function=callback context=userdata1",
    "ErrorCallback": "UncapturedErrorCallbackInfo function=callback context=userdata1",
    "BufferDescriptor": "BufferDescriptor usage bytes=size",
    "WgslSource": "ShaderSourceWGSL code",
    "LayoutEntry": "BindGroupLayoutEntry binding stages=visibility type=buffer.type",
    "GroupLayoutDescriptor": "BindGroupLayoutDescriptor entry_count=entryCount entries",
    "PipelineLayoutDescriptor": "PipelineLayoutDescriptor group_count=bindGroupLayoutCount groups=bindGroupLayouts",
    "PipelineDescriptor": "ComputePipelineDescriptor layout module=compute.module entry_point=compute.entryPoint",
    "GroupEntry": "BindGroupEntry binding buffer offset bytes=size",
    "GroupDescriptor": "BindGroupDescriptor layout entry_count=entryCount entries",
}


def test_webgpu():
    structures = ((ours, *theirs.partition(" ")[::2]) for ours, theirs in WEBGPU_STRUCTURES.items())
    check(
        ["backend/webgpu/host/api.h", "wgpu.h"],
        "fusile::webgpu",
        [folder_of("wgpu") / "resources"],
        functions("backend/webgpu/host/api.h", "Api", but=["wgpuDevicePoll"]),  # api.h says why.
        *(layout(ours, f"WGPU{theirs}", fields) for ours, theirs, fields in structures),
        constants("StructType::{}", "WGPUSType_", "Wgsl=ShaderSourceWGSL InstanceExtras"),
        constants(
            "AdapterType::{}", "WGPUAdapterType_", "Discrete=DiscreteGPU Integrated=IntegratedGPU Software=CPU Unknown"
        ),
        constants("GraphicsApi::{}", "WGPUBackendType_", "Direct3d12=D3D12 Metal Vulkan"),
        constants("Feature::{}", "WGPUNativeFeature_", "Float64=ShaderF64 Int64=ShaderInt64 Subgroups=Subgroup"),
        constants("BindingType::{}", "WGPUBufferBindingType_", "Uniform Writable=Storage ReadOnly=ReadOnlyStorage"),
        constants("ErrorType::{}", "WGPUErrorType_", "Validation OutOfMemory"),
        constants(
            "Usage::{}",
            "WGPUBufferUsage_CopyDst | WGPUBufferUsage_",
            "Download=MapRead Uniform Storage=Storage|WGPUBufferUsage_CopySrc",
        ),
        constants(
            "{}",
            "WGPU",
            """Feature::Float16=FeatureName_ShaderF16 kSuccess=MapAsyncStatus_Success kMapToRead=MapMode_Read
            kSpontaneous=CallbackMode_AllowSpontaneous kComputeStage=ShaderStage_Compute kWholeSize=_WHOLE_SIZE
            kModernApis=InstanceBackend_Vulkan|WGPUInstanceBackend_Metal|WGPUInstanceBackend_DX12""",
        ),
    )
