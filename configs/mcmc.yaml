# "3D Gaussian Splatting as Markov Chain Monte Carlo" (Kheradmand et al. 2024), with gsplat's settings for it.
# Within a fixed budget, nearly transparent Gaussians are relocated onto opaque ones. Here the count rises to the budget
# in a straight line, whereas the paper adds 5% at each densification step.
#
#   splat train CAPTURE --config configs/mcmc.yaml --max-gaussians 2000000
extends: paper.yaml
strategy: mcmc
max_gaussians: 1_000_000
densify_until: 0.833  # step 25,000
seed_opacity: 0.5
seed_scale: 0.1
