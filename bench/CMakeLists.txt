# The probe measures this machine, so it is built for it, and only on request.
add_executable(probe EXCLUDE_FROM_ALL probe.cpp)
target_compile_options(probe PRIVATE -O2 -march=native -ffp-contract=fast)
target_link_libraries(probe PRIVATE tw_api tw_ops)
