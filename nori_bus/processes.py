from nori_bus.launch.spawning import module_argv as module_argv
