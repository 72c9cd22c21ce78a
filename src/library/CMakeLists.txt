find_library(FARMHASH_LIBRARY NAMES libfarmhash.a farmhash REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
tilewright_layer(library HOT USES tw_base tw_io ${FARMHASH_LIBRARY})
target_link_libraries(tw_library PRIVATE Eigen3::Eigen)
target_compile_definitions(tw_library PRIVATE EIGEN_MPL2_ONLY)
# Complex products skip the slow recovery of infinities. GCC 12's vectoriser was measured to make
# the butterflies up to 45% slower.
set_source_files_properties(fourier.cpp PROPERTIES COMPILE_OPTIONS
                            "-fcx-limited-range;-fno-tree-vectorize")
