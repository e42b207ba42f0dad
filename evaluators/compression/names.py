"""What users call the methods. This imports no torch, so that options are checked at once."""

from search_spaces.surgery.factors import DECOMPOSITIONS

RESOLUTION, LAYERS, CHANNELS = "resolution", "layers", "channels"
KERNELS, WEIGHTS, SHARE = "kernels", "weights", "share"
WIDER, DEEPER = "wider", "deeper"
PLAIN = "plain"  # This stands for the methods of a network that keeps the source's layers.
CUTTING = (LAYERS, CHANNELS, *DECOMPOSITIONS)
PACKING = (KERNELS, WEIGHTS, SHARE)  # These shrink the stored file, and nothing else.
GROWING = (WIDER, DEEPER)
METHODS = (RESOLUTION, *CUTTING, *PACKING, *GROWING)

NOVELTY, MAGNITUDE, GROUP_LASSO, BN_SCALE = "novelty", "magnitude", "group-lasso", "bn-scale"
TAYLOR, FISHER, OBD, THINET, LASSO = "taylor", "fisher", "obd", "thinet", "lasso"
MASK_CRITERIA = (MAGNITUDE, TAYLOR, FISHER, OBD)
CRITERIA = (NOVELTY, *MASK_CRITERIA, GROUP_LASSO, BN_SCALE, THINET, LASSO)

BUDGET, ENERGY, VBMF = "budget", "energy", "vbmf"
RANK_RULES = (BUDGET, ENERGY, VBMF)
