"""The process that a sweep starts for each run. It is `splat`, made to exit when the sweep exits or is killed."""

import runpy

from splatapp.parallel.launch import end_with_launcher

if __name__ == "__main__":
    end_with_launcher()
    runpy.run_module("splatapp", run_name="__main__")
