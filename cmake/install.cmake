# install_programs(COMPONENT target...)
#
# Installs programs with the toolchain's libraries that they need, so that the folder can be moved
# to any Linux machine. Those go in a folder of their own, where they hide none of the system's.
function(install_programs component)
  set(part COMPONENT ${component})
  if(NOT component STREQUAL "shoal")
    list(APPEND part EXCLUDE_FROM_ALL)
  endif()
  set_target_properties(${ARGN} PROPERTIES INSTALL_RPATH $ORIGIN/../lib/shoal)
  install(TARGETS ${ARGN} RUNTIME_DEPENDENCY_SET ${component} RUNTIME DESTINATION bin ${part})
  install(RUNTIME_DEPENDENCY_SET ${component} DIRECTORIES ${ucx_LIBDIR} DESTINATION lib/shoal ${part}
          POST_EXCLUDE_REGEXES "^(/usr)?/lib")
  # The toolchain's compiler adds its own folder to the search path.
  foreach(program ${ARGN})
    install(CODE "file(RPATH_SET FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/bin/${program}\"
                       NEW_RPATH [[$ORIGIN/../lib/shoal]])" ${part})
  endforeach()
  # UCX loads these by itself. Those for InfiniBand use the host's rdma-core, which suits its driver.
  install(DIRECTORY ${ucx_LIBDIR}/ucx DESTINATION lib/shoal ${part}
          FILES_MATCHING REGEX "libuct_(cma|cuda|ib|ib_efa|ib_mlx5|rdmacm)\\.so")
endfunction()

install_programs(shoal shoal)
install(DIRECTORY configs docs DESTINATION share/shoal COMPONENT shoal)
install(DIRECTORY deploy/helm deploy/monitoring DESTINATION share/shoal/deploy COMPONENT shoal)
install(FILES deploy/Dockerfile DESTINATION share/shoal/deploy COMPONENT shoal)
install(FILES proto/admin.proto DESTINATION share/shoal/proto COMPONENT shoal)
install(FILES LICENSE README.md DESTINATION share/shoal COMPONENT shoal)
FetchContent_GetProperties(xgrammar)
install(FILES ${xgrammar_SOURCE_DIR}/LICENSE ${xgrammar_SOURCE_DIR}/NOTICE
        DESTINATION share/shoal/third-party/xgrammar COMPONENT shoal)
install(CODE "set(toolchain [[${ucx_LIBDIR}/..]])
              set(compiled_in cli11 cpp-httplib libhwy nlohmann_json xxhash)
              set(cuda_version ${CMAKE_CUDA_COMPILER_VERSION})
              include([[${CMAKE_CURRENT_LIST_DIR}/third_party.cmake]])" COMPONENT shoal)

install_programs(gpu-check shoal kernels_test engine_test kernels_bench answer_probe)
install(PROGRAMS tests/gpu/check DESTINATION . COMPONENT gpu-check EXCLUDE_FROM_ALL)
