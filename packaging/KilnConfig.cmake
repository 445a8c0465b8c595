# What find_package(Kiln) loads from an installed Kiln.
get_filename_component(_kiln_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET Kiln::kiln)
  add_library(Kiln::kiln STATIC IMPORTED)
  set_target_properties(Kiln::kiln PROPERTIES
    IMPORTED_LOCATION "${_kiln_prefix}/lib/libkiln.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_kiln_prefix}/include"
    INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS}")

  add_library(Kiln::shared SHARED IMPORTED)
  set_target_properties(Kiln::shared PROPERTIES
    IMPORTED_LOCATION "${_kiln_prefix}/lib/libkiln.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_kiln_prefix}/include")
endif()

set(KILN_SIMULATOR_DIR "${_kiln_prefix}/lib/kiln/sim")

# A prefix for another processor holds no generator, and the one on PATH serves.
find_program(KILN_GEN kiln-gen PATHS "${_kiln_prefix}/bin" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
find_program(KILN_GEN kiln-gen NO_CMAKE_FIND_ROOT_PATH DOC "A kiln-gen that runs on this machine")
unset(_kiln_prefix)

include("${CMAKE_CURRENT_LIST_DIR}/KilnBundle.cmake")
