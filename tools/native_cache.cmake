# If the variable LOWP_NATIVE_CACHE names a folder, each compiled module is kept there, under a hash
# of all that it was made from. Commits that differ only in Python then share one build.
set(LOWP_CACHED_MODULE "")
if(NOT "$ENV{LOWP_NATIVE_CACHE}" STREQUAL "")
  file(GLOB_RECURSE sources RELATIVE "${PROJECT_SOURCE_DIR}"
    "${PROJECT_SOURCE_DIR}/plugins/include/*" "${PROJECT_SOURCE_DIR}/plugins/lowp_backends/cpp/src/*")
  file(SHA256 "${nanobind_DIR}/../include/nanobind/nanobind.h" nanobind_hash)  # It has the version.
  string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
  set(facts "${CMAKE_CXX_COMPILER}" "${CMAKE_CXX_COMPILER_VERSION}" "${CMAKE_SYSTEM_PROCESSOR}"
    "${CMAKE_CXX_FLAGS}" "${CMAKE_CXX_FLAGS_${build_type}}" "${CMAKE_MODULE_LINKER_FLAGS}"
    "${CMAKE_INTERPROCEDURAL_OPTIMIZATION}" "${LOWP_SANITIZE}" "${LOWP_EMULATE_AVX512}"
    "${Python_SOABI}" "${nanobind_hash}")
  foreach(source CMakeLists.txt tools/native_cache.cmake ${sources})
    file(SHA256 "${PROJECT_SOURCE_DIR}/${source}" hash)
    list(APPEND facts "${source}" "${hash}")
  endforeach()
  string(SHA256 key "${facts}")
  set(LOWP_CACHED_MODULE "$ENV{LOWP_NATIVE_CACHE}/${key}/_native${NB_SUFFIX}")
endif()

# At installation, which also follows a build that had nothing to do.
function(keep_in_native_cache target)
  if(LOWP_CACHED_MODULE)
    get_filename_component(folder "${LOWP_CACHED_MODULE}" DIRECTORY)
    string(RANDOM draft)
    install(CODE "
      file(MAKE_DIRECTORY [[${folder}]])
      file(COPY_FILE [[$<TARGET_FILE:${target}>]] [[${folder}/${draft}]])
      file(RENAME [[${folder}/${draft}]] [[${LOWP_CACHED_MODULE}]])")
  endif()
endfunction()
