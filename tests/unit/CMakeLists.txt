find_package(GTest REQUIRED)

# Seeded random tensors and graphs, and the comparison of results.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC tw_ops GTest::gtest)

# One executable a folder: tests/unit/NAME tests the layer tw_NAME.
file(GLOB folders LIST_DIRECTORIES true CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(layer ${folders})
  if(TARGET tw_${layer})
    file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
    add_executable(${layer}_test ${sources})
    target_include_directories(${layer}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(${layer}_test PRIVATE tw_${layer} test_support GTest::gtest_main)
    target_compile_options(${layer}_test PRIVATE -O0)
    add_test(NAME ${layer} COMMAND ${layer}_test)
  endif()
endforeach()

# These need a back end, or the importers, to run anything.
target_link_libraries(compiler_test PRIVATE tw_cpu)
target_link_libraries(model_test PRIVATE tw_benchmark tw_tensor_files)
target_compile_definitions(model_test PRIVATE TILEWRIGHT_ROOT="${PROJECT_SOURCE_DIR}")

# Whole programs, on the fake GPU.
add_dependencies(backends_test fake_gpu)
target_compile_definitions(
  backends_test PRIVATE FAKE_GPU_LIBRARY="$<TARGET_FILE:fake_gpu>"
                       FAKE_GPU_COMPILER="${PROJECT_SOURCE_DIR}/tests/fake_gpu/compiler.sh")
