find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
llvm_map_components_to_libnames(llvm_libraries x86codegen aarch64codegen scalaropts)

tilewright_layer(targets USES tw_kernel tw_runtime tw_io tw_accelerator_kit)
target_include_directories(tw_targets SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tw_targets PRIVATE ${llvm_libraries})
# Exported, LLVM's symbols would collide with the copies in TensorFlow and PoCL.
target_link_options(tw_targets INTERFACE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
