"""`splat` as a sweep starts it: the same command, but it cannot outlive the sweep, however that ends."""

import runpy

from splatapp.parallel.launch import end_with_launcher

if __name__ == "__main__":
    end_with_launcher()
    runpy.run_module("splatapp", run_name="__main__")
