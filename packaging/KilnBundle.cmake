# kiln_add_bundle(<target> MANIFEST <file> [TARGETS <gpu>...] [SHARED_RUNTIME])
#
# Bakes the manifest, and gives <target> the bundle, its header and the runtime. If there is no such target, it becomes
# a static library that others can link.

set(KILN_PTXAS "" CACHE STRING "The assemblers that Kiln may use; empty: those that kiln-gen finds")

function(kiln_add_bundle target)
  cmake_parse_arguments(PARSE_ARGV 1 arg SHARED_RUNTIME MANIFEST TARGETS)
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_MANIFEST)
    message(FATAL_ERROR "usage: kiln_add_bundle(<target> MANIFEST <file> [TARGETS <gpu>...] [SHARED_RUNTIME])")
  endif()
  get_filename_component(manifest "${arg_MANIFEST}" ABSOLUTE)
  if(NOT EXISTS "${manifest}")
    message(FATAL_ERROR "kiln_add_bundle: there is no manifest ${manifest}")
  elseif(NOT CMAKE_C_COMPILE_OBJECT)
    message(FATAL_ERROR "kiln_add_bundle: a bundle is a C file; add C to the languages of your project()")
  elseif(NOT KILN_GEN AND NOT TARGET kiln_generator)
    message(FATAL_ERROR "kiln_add_bundle: cannot find kiln-gen; put it on PATH, or pass -DKILN_GEN=FILE")
  endif()

  get_filename_component(stem "${manifest}" NAME_WE)
  string(MAKE_C_IDENTIFIER "${target}_${stem}_bundle" library)
  set(bundles "${CMAKE_BINARY_DIR}/kiln/${target}")
  set(folder "${bundles}/${stem}")

  set(options --quiet --cache "${CMAKE_BINARY_DIR}/kiln/.cache")
  if(arg_TARGETS)
    list(JOIN arg_TARGETS "," gpus)
    list(APPEND options --targets "${gpus}")
  endif()
  foreach(ptxas IN LISTS KILN_PTXAS)
    list(APPEND options --ptxas "${ptxas}")
  endforeach()
  set(generator "${KILN_GEN}")
  if(TARGET kiln_generator)
    get_target_property(generator kiln_generator KILN_PROGRAM)
  endif()

  # Runs on every build. Only the generator knows all of its inputs (the templates that a manifest names, those that
  # they require, the assemblers), and it leaves its output untouched while they stand.
  add_custom_target(${library}_bake
    COMMAND "${generator}" "${manifest}" -o "${folder}" ${options}
    BYPRODUCTS "${folder}/kiln_bundle.c" "${folder}/kiln_bundle.h"
    COMMENT "Bringing the kernels of ${arg_MANIFEST} up to date"
    VERBATIM)
  if(TARGET kiln_generator)
    add_dependencies(${library}_bake kiln_generator)
  endif()

  if(NOT TARGET ${target})
    set(holder ${target})
  else()
    set(holder ${library})
    # Not target_link_libraries, whose two signatures cannot be mixed on one target.
    set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES ${holder})
    get_target_property(type ${target} TYPE)
    if(NOT type MATCHES "^(EXECUTABLE|SHARED_LIBRARY|MODULE_LIBRARY)$")
      set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES ${holder})
    endif()
  endif()

  add_library(${holder} STATIC "${folder}/kiln_bundle.c")
  add_dependencies(${holder} ${library}_bake)
  # Hidden, so that two shared libraries whose bundles have one name each keep their own.
  set_target_properties(${holder} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  target_compile_features(${holder} PRIVATE c_std_11)
  target_include_directories(${holder} PUBLIC "${folder}" "${bundles}")
  if(arg_SHARED_RUNTIME)
    target_link_libraries(${holder} PUBLIC Kiln::shared)
  else()
    target_link_libraries(${holder} PUBLIC Kiln::kiln)
  endif()
endfunction()
