# ONNX Runtime's plug-in execution provider. It links nothing of ONNX Runtime, and is left out where
# there are no headers.
macro(find_onnxruntime_headers)
  find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
            HINTS ${PROJECT_SOURCE_DIR}/.cache/onnxruntime/include NO_DEFAULT_PATH
            PATH_SUFFIXES onnxruntime/core/session)
endmacro()

find_onnxruntime_headers()
if(SKBUILD AND NOT ONNXRUNTIME_INCLUDE_DIR)
  # pip builds a git URL in a clone of its own, which no set-up script has seen.
  execute_process(COMMAND bash -c "source scripts/setup.sh && install_onnxruntime_headers"
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  find_onnxruntime_headers()
endif()
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(STATUS "No headers of ONNX Runtime, so no execution provider: see docs/onnxruntime.md")
  return()
endif()

tilewright_layer(provider USES tw_load)
target_include_directories(tw_provider SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_compile_definitions(tw_provider PRIVATE ORT_API_MANUAL_INIT
                           TILEWRIGHT_VERSION="${PROJECT_VERSION}")
