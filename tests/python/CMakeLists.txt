# Python is not built with a sanitizer, so the extension's runtime has to be preloaded. That works
# with GCC's AddressSanitizer, which would also report all that Python never frees.
set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python WEIR_BIN_DIR=${PROJECT_BINARY_DIR}/bin)
if(NOT WEIR_PYTHON)
  return()
elseif(WEIR_SANITIZE MATCHES address AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
                  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  list(APPEND environment LD_PRELOAD=${runtime} ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc)
elseif(WEIR_SANITIZE)
  return()
else()
  target_compile_definitions(test_readme PRIVATE WEIR_PYTHON="${WEIR_PYTHON}")
endif()

function(python_test name scheme)
  weir_test(python python_${name}_${scheme} ${WEIR_PYTHON} -B -m unittest ${ARGN})
  set_tests_properties(python_${name}_${scheme} PROPERTIES WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
                       ENVIRONMENT "${environment};WEIR_SCHEME=${scheme}")
endfunction()

foreach(name messages buffers streams watching groups asyncio process examples cluster)
  python_test(${name} tcp test_${name})
endforeach()
python_test(buffers shm test_buffers test_process.Forks)
python_test(examples shm test_examples)
python_test(gpu tcp test_gpu)
python_test(keys tls test_tls)
if(TARGET ofi)
  python_test(fabric ofi+tcp test_fabric)
endif()
