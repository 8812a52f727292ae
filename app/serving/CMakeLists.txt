kvkeep_library(kvkeep_serving kvkeep_app)
target_compile_options(kvkeep_serving PRIVATE $<$<CONFIG:Release>:-O1>)
