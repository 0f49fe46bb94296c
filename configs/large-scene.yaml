# Thousands of photos on four GPUs, each of which holds a quarter of the Gaussians. See docs/sharding.md.
#
#   splat train CAPTURE --config configs/large-scene.yaml --dry-run    # prints the memory and disk needed
#   splat train CAPTURE --config configs/large-scene.yaml
device: cuda
ranks: 4
batch_size: 4  # photos per step; a resumed run keeps it on any number of ranks
steps: 50_000
max_gaussians: 20_000_000
sh_degree: 2  # 38 numbers for each Gaussian, where degree 3 takes 59

exposure: true  # the light changes during a long capture
antialiased: true  # a large scene is seen from both near and far

photo_memory_gb: 16  # per rank
save_minutes: 20  # seldom, because a checkpoint of this size is slow to write
keep_checkpoints: 2
