"""`conan-ray predict` as a Ray job: ray job submit -- python jobs/predict_conan.py MODEL FILE -o OUT"""

import sys
from pathlib import Path

# This checkout's code, also where it was uploaded with --working-dir and is not installed.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from conan_ray.cli import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
