# A loss of your own. Try: splat train --config configs/plugins/smooth_depth.yaml --out runs/smooth-depth
capture: ../../data/sample
loss: smooth_depth.py:SmoothDepth
loss_options:
  weight: 0.2
