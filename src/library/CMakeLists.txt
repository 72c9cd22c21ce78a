find_library(FARMHASH_LIBRARY NAMES libfarmhash.a farmhash REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
tilewright_layer(library HOT USES tw_base tw_io ${FARMHASH_LIBRARY} ${CMAKE_DL_LIBS})
target_link_libraries(tw_library PRIVATE Eigen3::Eigen)
# ICU is opened when it is first needed, and only through its C interface.
target_include_directories(tw_library SYSTEM PRIVATE ${ICU_INCLUDE_DIR})
target_compile_definitions(tw_library PRIVATE EIGEN_MPL2_ONLY U_SHOW_CPLUSPLUS_API=0)

# Whatever links this layer gets RE2 too, unless it has the property OPENS_RE2.
find_library(RE2_LIBRARY re2 REQUIRED)
get_target_property(sources tw_library SOURCES)
list(FILTER sources EXCLUDE REGEX "re2_pattern.cpp|image_codecs.cpp")
set_target_properties(tw_library PROPERTIES SOURCES "${sources}")
add_library(tw_re2 STATIC re2_pattern.cpp)
target_include_directories(tw_re2 PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tw_re2 PRIVATE ${RE2_LIBRARY})
target_link_libraries(tw_library INTERFACE $<$<NOT:$<BOOL:$<TARGET_PROPERTY:OPENS_RE2>>>:tw_re2>)

# The same for libpng and libjpeg-turbo, with the property OPENS_CODECS.
find_library(PNG_CODEC_LIBRARY png16 REQUIRED)
find_library(JPEG_CODEC_LIBRARY jpeg REQUIRED)
add_library(tw_codecs STATIC image_codecs.cpp)
target_include_directories(tw_codecs PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tw_codecs PRIVATE ${PNG_CODEC_LIBRARY} ${JPEG_CODEC_LIBRARY})
find_path(PNG_HEADERS png.h REQUIRED)
find_path(JPEG_CONFIG_HEADERS jconfig.h REQUIRED)
target_include_directories(tw_codecs SYSTEM PRIVATE ${PNG_HEADERS} ${JPEG_CONFIG_HEADERS})
target_link_libraries(tw_library INTERFACE
                      $<$<NOT:$<BOOL:$<TARGET_PROPERTY:OPENS_CODECS>>>:tw_codecs>)

# Complex products skip the slow recovery of infinities. GCC 12's vectoriser was measured to make
# the butterflies up to 45% slower.
set_source_files_properties(fourier.cpp PROPERTIES COMPILE_OPTIONS
                            "-fcx-limited-range;-fno-tree-vectorize")
