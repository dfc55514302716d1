"""`conan-ray reproduce` as a Ray job: ray job submit -- python jobs/reproduce_papers.py [ROW...] [OPTIONS]"""

import sys
from pathlib import Path

# This checkout's code, also where it was uploaded with --working-dir and is not installed.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from conan_ray.cli import main

if __name__ == "__main__":
    main(["reproduce", *sys.argv[1:]])
