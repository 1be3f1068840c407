from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

extension = CppExtension(
    "storeccl._C",
    sources=["csrc/backend.cpp"],
    depends=["csrc/mailbox.hpp"],
    # The time goes into the store, so an optimiser would only lengthen the build.
    extra_compile_args=["-O0", "-g0"],
)

setup(
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
)
