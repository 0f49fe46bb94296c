# The 30,000-step recipe of "3D Gaussian Splatting for Real-Time Radiance Field Rendering" (Kerbl et al. 2023), with
# splatapp's additions turned off. It is meant for a GPU. docs/experiments.md lists the published results.
#
#   splat train CAPTURE --config configs/paper.yaml
steps: 30_000
batch_size: 1
holdout: 8
downscale: 1
max_gaussians: 10_000_000  # the paper has no limit; its largest Mip-NeRF 360 scene has about 6 million
sh_degree: 3

# The initial Gaussians are the capture's points alone, each as large as the distance to its neighbours.
stereo_seeds: 0
seed_opacity: 0.1
seed_scale: 1
max_seed_scale: 1e9  # no limit

l1_weight: 0.8
l2_weight: 0
ssim_weight: 0.2

# Only the learning rate of positions falls, to a hundredth of its initial value.
lr_means: 1.6e-4
lr_means_unit: extent
lr_means_axes: world
lr_means_final: 0.01
lr_scales: 0.005
lr_quats: 0.001
lr_opacities: 0.05
lr_colors: 2.5e-3
lr_sh: 1.25e-4
lr_others_final: 1
lr_schedule: exponential
momentum: 0.9
sparse_adam: false

# Schedules are fractions of the run.
sh_until: 0.1  # the SH degree rises by one every 1,000 steps
coarse_until: 0  # full-size photos throughout
strategy: original  # this also resets opacities every 3,000 steps
densify_from: 0.0167  # after step 500
densify_every: 0.00333333333333  # every 100 steps
densify_until: 0.499  # until step 15,000
prune_opacity: 0.005
prune_unseen: false

antialiased: false
exposure: false
sky: false
refine_poses: false
