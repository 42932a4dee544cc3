# The component "wheel": the Python extension and the command, with the libraries that they need and their licences.
# The build folder also serves `cmake --install`, so none of this is installed unless the component is asked for.
set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)

# Where a wheel's folders end up relative to each other depends on the installer, so the two cannot share one copy of
# the shared libraries that a system may lack.
function(transom_install_in_wheel target folder libraries)
  if(APPLE OR TRANSOM_BUNDLE_LIBRARIES)
    install(TARGETS ${target} DESTINATION ${folder} ${in_wheel})
    return()
  endif()
  install(TARGETS ${target} RUNTIME_DEPENDENCY_SET ${target} DESTINATION ${folder} ${in_wheel})
  install(RUNTIME_DEPENDENCY_SET ${target} DESTINATION ${libraries} ${in_wheel}
          PRE_INCLUDE_REGEXES "^lib(fmt|deflate|hwy|simdjson|spng|jpeg|exif|mimalloc)\\." PRE_EXCLUDE_REGEXES .)
endfunction()

transom_install_in_wheel(_core transom transom/lib)
transom_install_in_wheel(transom ${SKBUILD_SCRIPTS_DIR} ${SKBUILD_DATA_DIR}/lib/transom)
if(APPLE)
  set_target_properties(_core transom PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
elseif(NOT TRANSOM_BUNDLE_LIBRARIES)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  set_target_properties(transom PROPERTIES INSTALL_RPATH $ORIGIN/../lib/transom)
endif()

function(transom_install_licence library)
  file(GLOB texts LIST_DIRECTORIES false ${ARGN})
  install(FILES ${texts} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${library} ${in_wheel})
endfunction()

# A library from the system has its licence where Debian keeps it.
set(libraries zlib fmt simdjson hwy cli11 protozero json utf8cpp libdeflate libcrypto libspng libexif libjpeg-turbo)
set(packages zlib1g libfmt libsimdjson libhwy libcli11 libprotozero nlohmann-json3 libutfcpp libdeflate libssl libspng libexif libjpeg*turbo*)
foreach(library package IN ZIP_LISTS libraries packages)
  if(library IN_LIST bundled_libraries)
    set(folder ${${library}_SOURCE_DIR})
    transom_install_licence(${library} ${folder}/LICENSE* ${folder}/COPYING* ${folder}/README.ijg)
  else()
    transom_install_licence(${library} /usr/share/doc/${package}-dev/copyright)
  endif()
endforeach()
if(optional_allocator)
  transom_install_licence(mimalloc /usr/share/doc/libmimalloc-dev/copyright)
endif()
transom_install_licence(nanobind ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/*)
if(TRANSOM_RUNTIME_LICENCES)
  transom_install_licence(libc++ ${TRANSOM_RUNTIME_LICENCES})
endif()
