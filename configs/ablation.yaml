# Measures what each part of the default recipe adds on the sample capture: 6 variants x 3 seeds.
#
#   splat sweep configs/ablation.yaml --dry-run
#   splat sweep configs/ablation.yaml
#   splat sweep configs/ablation.yaml --set capture=CAPTURE --out runs/mine
extends: sample.yaml
preset: fast

sweep:
  variants:
    default: {}
    no-stereo: {stereo_seeds: 0}
    no-l2: {l2_weight: 0}
    no-coarse-start: {coarse_until: 0}
    original-density: {strategy: original}
    mcmc-density: {strategy: mcmc}
  seed: [0, 1, 2]
