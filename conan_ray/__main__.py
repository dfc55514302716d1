from conan_ray.cli import main

main()
