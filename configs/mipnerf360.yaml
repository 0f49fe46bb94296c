# The Mip-NeRF 360 benchmark as the 3DGS papers run it: the data set's own smaller photos, a quarter size outdoors and
# half size indoors, with every 8th held out. It expects the nine scenes in ~/data/360_v2, and is meant for GPUs.
#
#   splat sweep configs/mipnerf360.yaml
#
# Some papers leave out flowers and treehill. Their seven-scene means are much higher, and not comparable.
downscale: 1  # images_2 and images_4 are used as they are
holdout: 8

sweep:
  capture:
    - {capture: ~/data/360_v2/bicycle, images: images_4}
    - {capture: ~/data/360_v2/flowers, images: images_4}
    - {capture: ~/data/360_v2/garden, images: images_4}
    - {capture: ~/data/360_v2/stump, images: images_4}
    - {capture: ~/data/360_v2/treehill, images: images_4}
    - {capture: ~/data/360_v2/bonsai, images: images_2}
    - {capture: ~/data/360_v2/counter, images: images_2}
    - {capture: ~/data/360_v2/kitchen, images: images_2}
    - {capture: ~/data/360_v2/room, images: images_2}
  variants:
    default: {}
    paper: {extends: paper.yaml}
