# One library stands in for CUDA's driver, NVRTC and MUSA's driver.
find_package(Threads REQUIRED)
add_library(fake_gpu SHARED driver.cpp blocks.cpp)
target_sources(fake_gpu PRIVATE shared_memory.cpp tensor_cores.cpp)
target_compile_definitions(fake_gpu PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                                            FAKE_GPU_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
# The fortified longjmp refuses to move between stacks.
target_compile_options(fake_gpu PRIVATE -U_FORTIFY_SOURCE)
target_include_directories(fake_gpu PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fake_gpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# It stands in for cuBLASLt and the OpenCL loader too.
target_sources(fake_gpu PRIVATE cublas_lt.cpp opencl.cpp)
set_source_files_properties(cublas_lt.cpp opencl.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
