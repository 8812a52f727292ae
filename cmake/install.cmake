# What `cmake --install` and CPack deliver: the components `program` and `dev`.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
set(share ${CMAKE_INSTALL_DATADIR})
install(TARGETS kvkeep)
install(FILES README.md CHANGELOG.md DESTINATION ${share}/doc/kvkeep)
install(FILES LICENSE DESTINATION ${share}/doc/kvkeep RENAME copyright)
install(DIRECTORY docs examples DESTINATION ${share}/doc/kvkeep PATTERN __pycache__ EXCLUDE)
install(FILES packaging/completion/kvkeep.bash
  DESTINATION ${share}/bash-completion/completions RENAME kvkeep)
install(FILES packaging/completion/kvkeep.fish DESTINATION ${share}/fish/vendor_completions.d)
install(FILES packaging/kvkeep.service DESTINATION lib/systemd/system)
install(FILES packaging/kvkeep.sysusers DESTINATION lib/sysusers.d RENAME kvkeep.conf)
# Debian's zsh looks in one folder under /usr, and in another under /usr/local.
install(CODE "
  set(functions site-functions)
  if(CMAKE_INSTALL_PREFIX MATCHES \"/usr$\")
    set(functions vendor-completions)
  endif()
  file(INSTALL \"${PROJECT_SOURCE_DIR}/packaging/completion/_kvkeep\"
    DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${share}/zsh/\${functions}\")")

# Adds `header`, and all of ours that it includes, to the list `headers`.
function(add_with_includes header)
  if(header IN_LIST headers)
    return()
  endif()
  list(APPEND headers ${header})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(STRINGS ${PROJECT_SOURCE_DIR}/${header} includes REGEX "^#include \"")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]+)\".*" "\\1")
  foreach(included ${includes})
    add_with_includes(${included})
  endforeach()
  set(headers ${headers} PARENT_SCOPE)
endfunction()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME dev)
set(headers)
add_with_includes(service/client.h)
foreach(header ${headers})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kvkeep/${folder})
endforeach()
install(DIRECTORY proto/kvkeep DESTINATION ${share}/kvkeep/proto)

set(client_libraries kvkeep_client kvkeep_proto kvkeep_store_interface kvkeep_base)  # In link order.
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/KVKeep)
install(TARGETS ${client_libraries} DESTINATION ${CMAKE_INSTALL_LIBDIR}/kvkeep)
configure_package_config_file(cmake/KVKeepConfig.cmake.in KVKeepConfig.cmake
  INSTALL_DESTINATION ${config_folder} PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(KVKeepConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/KVKeepConfig.cmake
  ${PROJECT_BINARY_DIR}/KVKeepConfigVersion.cmake DESTINATION ${config_folder})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The KVKeep authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "KV-cache service for language models")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME kvkeep)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "The command line and the sidecar.")
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS ca-certificates)
file(GLOB CPACK_DEBIAN_PROGRAM_PACKAGE_CONTROL_EXTRA packaging/debian/*)
set(CPACK_DEBIAN_DEV_PACKAGE_NAME kvkeep-dev)
set(CPACK_DEBIAN_DEV_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEV_DESCRIPTION "The C++ client, for find_package(KVKeep).")
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS
  "libfmt-dev, libgrpc++-dev, libhwy-dev, libprotobuf-dev, libssl-dev, libxxhash-dev, pkg-config")
include(CPack)
