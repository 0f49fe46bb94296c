# "3D Gaussian Splatting as Markov Chain Monte Carlo" (Kheradmand et al. 2024), with gsplat's settings for it: a fixed
# budget, in which dead Gaussians are reborn where live ones are. Ours reaches the budget in a straight line, where
# theirs grows by 5% a round.
#
#   splat train CAPTURE --config configs/mcmc.yaml --max-gaussians 2000000
extends: paper.yaml
strategy: mcmc
max_gaussians: 1_000_000
grow_until: 0.833  # step 25,000
seed_opacity: 0.5
seed_scale: 0.1
