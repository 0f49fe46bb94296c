# The sample capture, as a whole experiment:
#
#   splat train --config configs/sample.yaml
#
# Whatever is left out is chosen from the capture and the device. docs/options.md lists every option.
capture: ../data/sample  # relative to this file
preset: balanced
holdout: 8  # every 8th photo is kept out of training, and scored
seed: 0
