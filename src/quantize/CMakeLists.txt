tilewright_layer(quantize USES tw_tune)
# Every weight passes through its loops many times.
set_source_files_properties(encoding.cpp calibration.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
