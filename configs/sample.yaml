# Trains on the sample capture:
#
#   splat train --config configs/sample.yaml
#
# Other options take defaults, some of which follow the capture and the device. docs/options.md lists every option.
capture: ../data/sample  # relative to this file
preset: balanced
holdout: 8  # every 8th photo is kept out of training, and scored
seed: 0
