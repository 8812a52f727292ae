add_subdirectory(hub)
add_subdirectory(sources)
kvkeep_test(app_test kvkeep_serving kvkeep_runtime_support)
