# Only the race needs it.
add_executable(probe EXCLUDE_FROM_ALL probe.cpp)
target_link_libraries(probe PRIVATE tw_profile tw_ops)
