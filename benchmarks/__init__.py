"""conan_ray beside what a user could otherwise run. See docs/performance.md."""
