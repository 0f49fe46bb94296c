"""The built-in densification strategies. `NAME` is implemented in `splatapp/train/densify/strategies/NAME.py`.

They are listed here, and not in `train`, so that a config can be checked without loading torch.
"""

# By name: a phrase that completes the help of the `strategy` option.
STRATEGIES = {
    "default": "splits the Gaussians with the highest absolute gradients and fades floaters",
    "original": "clones and splits as in Kerbl et al. 2023",
    "mcmc": "relocates and adds noise as in Kheradmand et al. 2024",
}
