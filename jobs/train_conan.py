"""`conan-ray train` as a Ray job: ray job submit -- python jobs/train_conan.py [CONFIG.yaml] [OPTIONS]"""

import sys
from pathlib import Path

# This checkout's code, also where it was uploaded with --working-dir and is not installed.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from conan_ray.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
