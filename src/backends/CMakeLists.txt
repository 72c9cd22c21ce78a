# What runs a compiled file, which the runtime-only library takes.
tilewright_layer(cpu_runtime HOT FOLDERS cpu/plan cpu/run USES tw_saved Threads::Threads ${CMAKE_DL_LIBS})
if(NOT TILEWRIGHT_COMPILER)
  return()
endif()

find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
llvm_map_components_to_libnames(llvm_libraries x86codegen aarch64codegen scalaropts)
tilewright_layer(cpu FOLDERS cpu cpu/codegen USES tw_compiler tw_cpu_runtime)
target_include_directories(tw_cpu SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tw_cpu PRIVATE ${llvm_libraries})
# Exported, LLVM's symbols would collide with the copies in TensorFlow and PoCL.
target_link_options(tw_cpu INTERFACE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
set_source_files_properties(cpu/roofline.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

# What the back ends that print source share.
tilewright_layer(source FOLDERS source USES tw_compiler tw_saved)

# Vendor libraries are opened at run time, so none is linked and none of their headers is needed.
tilewright_layer(gpu FOLDERS gpu gpu/codegen gpu/drivers USES tw_source ${CMAKE_DL_LIBS})

add_subdirectory(scratchpad/kit)
tilewright_layer(scratchpad FOLDERS scratchpad USES tw_source tw_accelerator_kit)

tilewright_layer(backends FOLDERS . reference USES tw_cpu tw_gpu tw_scratchpad)
