# The package is put together in python/weir of the build folder, where it can be imported.
# The system's Python is the one that tools/dev installs packages for.
if(NOT Python3_EXECUTABLE AND EXISTS /usr/bin/python3)
  set(Python3_EXECUTABLE /usr/bin/python3 CACHE FILEPATH "The Python to build the package for")
endif()
find_package(Python3 3.9 COMPONENTS Interpreter Development.Module)
if(NOT Python3_FOUND)
  message(WARNING "The Python package is left out: it needs Python 3.9 or later, with its headers.")
  return()
endif()
set(WEIR_PYTHON_DIR lib/python${Python3_VERSION_MAJOR}.${Python3_VERSION_MINOR}/site-packages
    CACHE STRING "Where the Python package goes")
set(WEIR_PYTHON ${Python3_EXECUTABLE} PARENT_SCOPE)
set(package ${PROJECT_BINARY_DIR}/python/weir)

file(GLOB files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/weir CONFIGURE_DEPENDS weir/*.py weir/*.pyi weir/py.typed)
foreach(name ${files})
  add_custom_command(OUTPUT ${package}/${name} DEPENDS weir/${name} VERBATIM
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/weir/${name} ${package}/${name})
endforeach()
list(TRANSFORM files PREPEND ${package}/)

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
Python3_add_library(python_extension MODULE WITH_SOABI ${sources})
target_include_directories(python_extension PRIVATE ..)
target_link_libraries(python_extension PRIVATE weir_static)
# It exports nothing of the library, so that the process may also load another build of libweir.
target_link_options(python_extension PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(python_extension PROPERTIES OUTPUT_NAME _weir LIBRARY_OUTPUT_DIRECTORY ${package})
add_custom_target(python_package ALL DEPENDS ${files} python_extension)

# The build folder and a wheel have their own copy of the module. Any other install has a link
# to the one that the programs use, which is in weir-ofi.
if(TARGET ofi)
  add_custom_command(OUTPUT ${package}/weir/ofi.so DEPENDS ofi VERBATIM
                     COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:ofi> ${package}/weir/ofi.so)
  target_sources(python_package PRIVATE ${package}/weir/ofi.so)
  install(TARGETS ofi DESTINATION ${WEIR_PYTHON_DIR}/weir/weir COMPONENT wheel EXCLUDE_FROM_ALL)
  cmake_path(ABSOLUTE_PATH WEIR_PYTHON_DIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE site)
  file(RELATIVE_PATH modules ${site}/weir ${CMAKE_INSTALL_FULL_LIBDIR}/weir)
  file(CREATE_LINK ${modules} ${CMAKE_CURRENT_BINARY_DIR}/weir SYMBOLIC)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/weir DESTINATION ${WEIR_PYTHON_DIR}/weir)
endif()

install(TARGETS python_extension DESTINATION ${WEIR_PYTHON_DIR}/weir COMPONENT python)
install(FILES ${files} DESTINATION ${WEIR_PYTHON_DIR}/weir COMPONENT python)
